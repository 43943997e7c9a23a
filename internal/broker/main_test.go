package broker

import (
	"testing"

	"github.com/sluice/sluice/internal/testredis"
)

func TestMain(m *testing.M) {
	testredis.Tune()
	m.Run()
}
