//go:build unix && slow

package examples

import (
	"testing"

	"github.com/sluice/sluice/internal/rig"
)

func TestVendorSDKs(t *testing.T) {
	rig.Go(t, root+"/examples/sdk", nil, "test", "-count=1", "-vet=off", ".")
}
