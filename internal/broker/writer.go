package broker

import (
	"context"
	"reflect"
	"unsafe"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"
)

// resultRecorder is a Redis client that knows only the command with which asynq writes a result.
type resultRecorder struct {
	redis.UniversalClient
	result *[]byte
}

func (k resultRecorder) HSet(_ context.Context, _ string, values ...any) *redis.IntCmd {
	data, _ := values[len(values)-1].([]byte)
	*k.result = append([]byte{}, data...)
	return redis.NewIntResult(1, nil)
}

func private(owner reflect.Value, name string) reflect.Value {
	field := owner.Elem().FieldByName(name)
	return reflect.NewAt(field.Type(), unsafe.Pointer(field.UnsafeAddr())).Elem()
}

// KeepResult gives a task that no server made a ResultWriter, which writes to result.
// It is for tests of handlers: asynq has no way to make one.
func KeepResult(ctx context.Context, task *asynq.Task, result *[]byte) {
	writer := reflect.ValueOf(new(asynq.ResultWriter))
	private(writer, "ctx").Set(reflect.ValueOf(ctx))
	private(writer, "broker").Set(private(reflect.ValueOf(asynq.NewClientFromRedisClient(resultRecorder{result: result})), "broker"))
	private(reflect.ValueOf(task), "w").Set(writer)
}
