// Package engine runs a policy: its limits, the line of tasks that wait for
// them, and what the API has said about its quota.
//
// The logic is one Lua script, in the lua folder, which runs in Redis or in an
// in-process store. This package encodes operations for it, merges those of
// concurrent callers into one run, and keeps the state of a granted call.
// Packages throttle and worker are its public faces.
package engine
