// Package simulation has only tests. They run the real script, pullers and callers
// through random work on a virtual clock, and judge what started when:
//
//	go test ./internal/simulation -seeds 20000 -plays 1 -timeout 2h
//	go test ./internal/simulation -run Seeds -seed 1234 -v
package simulation
