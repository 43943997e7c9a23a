package script

// KeyPrefix opens the name of every Redis key in format version 1.
const KeyPrefix = "sluice:v1:"

// LimitsPrefix opens the keys of one policy's limits; lua/keys.lua has the rest
// of their names. The braces keep them in one slot of a Redis Cluster.
func LimitsPrefix(policy string) string { return KeyPrefix + "{" + policy + "}:" }

// declaredKeys are the KEYS of a policy's scripts: the state hash, and a key that is never written. A Cluster refuses a command
// with several keys, one of them missing, while their slot is being moved. So no script runs on half a policy's keys.
func declaredKeys(policy string) []string {
	return []string{LimitsPrefix(policy) + "state", LimitsPrefix(policy) + "-"}
}

// KeyPrefix2 is KeyPrefix for format version 2.
const KeyPrefix2 = "sluice:v2:"

// KeyPrefix3 opens the keys of format version 3.
const KeyPrefix3 = "sluice:v3:"

// RecordsPrefix opens the keys of the records of one policy's calls, which are in format version 3.
func RecordsPrefix(policy string) string { return KeyPrefix3 + "{" + policy + "}:" }

// LinePrefix opens the keys of one policy's line.
func LinePrefix(policy string) string { return KeyPrefix2 + "{" + policy + "}:" }
