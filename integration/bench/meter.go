package main

import (
	"context"
	"fmt"
	"os"
	"regexp"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/rig"
)

// load is what a Redis has done since it started, by its own count.
type load struct {
	at time.Time
	// cpu is in microseconds. commands includes those that scripts run.
	cpu, scripts, commands, memory float64
}

func (t *trial) load(rdb redis.UniversalClient) load {
	info, err := rdb.Info(context.Background(), "everything").Result()
	rig.Must(t, err)
	sum := func(name string) (total float64) {
		for _, found := range regexp.MustCompile(`(?m)^(?:`+name+`)([\d.]+)`).FindAllStringSubmatch(info, -1) {
			n, _ := strconv.ParseFloat(found[1], 64)
			total += n
		}
		return total
	}
	return load{
		time.Now(), 1e6 * sum("used_cpu_sys:|used_cpu_user:"), sum("cmdstat_eval:calls=|cmdstat_evalsha:calls="),
		sum("total_commands_processed:"), sum("used_memory:"),
	}
}

// since is what Redis has done since an earlier load, and in how many seconds.
func (t *trial) since(rdb redis.UniversalClient, before load) (load, float64) {
	now := t.load(rdb)
	return load{now.at, now.cpu - before.cpu, now.scripts - before.scripts, now.commands - before.commands, now.memory - before.memory},
		now.at.Sub(before.at).Seconds()
}

var peakMemory = regexp.MustCompile(`VmHWM:\s*(\d+) kB`)

// peakMB is the most memory that a running process has had, as Linux reports it, or 0.
func peakMB(p *rig.Process) (peak float64) {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.Cmd.Process.Pid))
	if found := peakMemory.FindSubmatch(status); found != nil {
		peak, _ = strconv.ParseFloat(string(found[1]), 64)
	}
	return peak * 1024 / 1e6
}
