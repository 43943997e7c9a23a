// Package taskid names the tasks of a batch, so that they can be found by their IDs alone.
package taskid

import (
	"crypto/sha256"
	"encoding/hex"
	"strings"
)

// IsBatch reports whether text could be a batch's ID.
func IsBatch(text string) bool {
	return text != "" && strings.Trim(text, "abcdefghijklmnopqrstuvwxyz0123456789") == ""
}

// Prefix opens the IDs of a batch's tasks.
func Prefix(batch string) string { return "batch-" + batch + "-" }

// BatchOf returns the batch of a task's ID, or "".
func BatchOf(id string) string {
	rest, isRow := strings.CutPrefix(id, "batch-")
	batch, _, hasName := strings.Cut(rest, "-")
	if !isRow || !hasName || !IsBatch(batch) {
		return ""
	}
	return batch
}

// RowName follows the prefix in the ID of a row that no run waits for.
func RowName(customID string) string {
	sum := sha256.Sum256([]byte(customID))
	return hex.EncodeToString(sum[:12])
}
