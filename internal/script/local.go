package script

import (
	"context"
	"sync"

	"github.com/sluice/sluice/internal/memstore"
)

var compiled = sync.OnceValue(func() memstore.Script {
	script, err := memstore.Compile(source())
	if err != nil {
		panic(err) // the script is embedded
	}
	return script
})

// localStore runs the script that Redis runs, so the two cannot drift apart.
type localStore struct{ *memstore.Machine }

func (s localStore) run(_ context.Context, keys, args []string) (values, error) {
	return s.Run(compiled(), keys, args)
}

func (s localStore) epoch(_ context.Context, stateKey string) (Epochs, error) {
	return Epochs{s.Number(stateKey, "epoch"), s.Number(stateKey, "keyed_epoch")}, nil
}
