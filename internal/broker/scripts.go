package broker

import (
	"embed"
	"strconv"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/timers"
)

//go:embed lua
var luaFiles embed.FS

func lua(names ...string) (source string) {
	for _, name := range names {
		text, err := luaFiles.ReadFile("lua/" + name + ".lua")
		if err != nil {
			panic(err) // the files are embedded
		}
		source += string(text)
	}
	return strings.ReplaceAll(source, "TASK_LEASE_SECONDS", strconv.Itoa(int(timers.TaskLease.Seconds())))
}

// fenced returns a script that runs only while an attempt is this server's; see lua/fence.lua.
func fenced(source string) *redis.Script { return redis.NewScript(lua("lease", "fence") + source) }

var (
	dequeueScript = redis.NewScript(lua("lease", "dequeue"))
	takeScript    = redis.NewScript(lua("lease", "take"))
	beatScript    = redis.NewScript(lua("lease", "beat"))
	expiredScript = redis.NewScript(lua("lease", "expired"))
	deferScript   = fenced(lua("defer"))
	resultScript  = fenced(lua("result"))
	stepScript    = fenced(lua("step"))
	noteScript    = fenced(lua("note"))
	cancelScript  = redis.NewScript(lua("lease", "cancel"))
	explainScript = redis.NewScript(lua("explain"))
	wakeScript    = redis.NewScript(lua("wake"))
	storeScript   = redis.NewScript(lua("store"))
)
