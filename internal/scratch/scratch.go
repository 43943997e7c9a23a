// Package scratch makes temporary files that no crash leaves behind, where the system allows that.
package scratch

import "os"

// New returns an empty file.
func New() (*os.File, error) {
	file, err := os.CreateTemp("", "sluice-")
	if err == nil {
		_ = os.Remove(file.Name()) // where an open file cannot be removed, Discard does it
	}
	return file, err
}

// Discard closes and removes such a file, unless it is nil.
func Discard(file *os.File) {
	if file != nil {
		_ = file.Close() // nothing in it is needed
		_ = os.Remove(file.Name())
	}
}
