package broker

import (
	"reflect"

	"github.com/hibiken/asynq"
)

// Release lets go of all that a server holds after its Shutdown. asynq leaves its shutdown timer
// running, and with no timeout that timer would keep the handlers, and all they refer to, for ever.
func Release(server *asynq.Server) {
	if !reflect.ValueOf(server).Elem().FieldByName("processor").IsValid() {
		return
	}
	processor := private(reflect.ValueOf(server), "processor")
	for _, name := range []string{"broker", "handler", "baseCtxFn", "retryDelayFunc", "isFailureFunc", "errHandler"} {
		if processor.Elem().FieldByName(name).IsValid() {
			private(processor, name).SetZero()
		}
	}
}
