// Package simulation has only tests. They play random work through real workers, producers and
// callers in a virtual world, with and without faults, and judge the calls that were made:
//
//	go test ./internal/simulation -seeds 5000 -timeout 2h
//	go test ./internal/simulation -run FleetWithFaults -seed 1234 -v
package simulation
