//go:build unix

package integration

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/redisurl"
	"github.com/sluice/sluice/internal/rig"
	"github.com/sluice/sluice/internal/script"
	"github.com/sluice/sluice/internal/testredis"
	"github.com/sluice/sluice/throttle"
)

func certificate(t *testing.T) (certFile, keyFile string) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	rig.Must(t, err)
	template := &x509.Certificate{NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}}
	cert, err := x509.CreateCertificate(rand.Reader, template, template, &key.PublicKey, key)
	rig.Must(t, err)
	private, err := x509.MarshalPKCS8PrivateKey(key)
	rig.Must(t, err)
	return rig.WriteFile(t, "cert.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert}))),
		rig.WriteFile(t, "key.pem", string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private})))
}

func TestTLSWithTheDocumentedACLUser(t *testing.T) {
	t.Parallel()
	doc, err := os.ReadFile("../docs/operations.md")
	rig.Must(t, err)
	rule := strings.Fields(regexp.MustCompile(`(?m)^user sluice .*`).FindString(string(doc)))
	cert, key := certificate(t)
	port := testredis.FreePort(t)
	server := testredis.Start(t, append([]string{
		"--tls-port", port, "--tls-cert-file", cert, "--tls-key-file", key, "--tls-auth-clients", "no", "--user",
	}, rule[1:]...)...)
	f := newFleet(t, fmt.Sprintf("rediss://sluice:PASSWORD@127.0.0.1:%s?tls_ca=%s", port, cert), 2)
	backlog(f)
	for _, args := range []string{"status", "limit set api/requests 19/s", "limit reset api/requests", "pause api", "resume api", "failed list", "cancel --tenant nobody"} {
		f.Run("worker", strings.Fields(args)...)
	}
	f.Redis = server.Client() // the test's own look at the keys needs more than the user has
	drains(t, f, 0)
	rows := rig.WriteFile(t, "rows.jsonl", `{"url":"/x"}`)
	f.Run("enqueue", rows, "--api", "api", "--out", rows+".fleet")
	f.Run("worker", "batch", rows, "--api", "api", "--out", rows+".local")
	denied, err := server.Client().ACLLog(t.Context(), 10).Result()
	for rig.Must(t, err); len(denied) > 0; denied = denied[1:] {
		t.Errorf("the ACL denied %s", denied[0].Object)
	}
}

func TestSentinelFailover(t *testing.T) {
	t.Parallel()
	master := testredis.Start(t, "--repl-diskless-sync-delay", "0")
	replica := testredis.Start(t, "--replicaof", "127.0.0.1", master.Port).Client()
	testredis.Eventually(t, time.Minute, "the replica follows", func() bool {
		return strings.Contains(replica.Info(t.Context(), "replication").Val(), "master_link_status:up")
	})
	sentinel := testredis.StartWith(t, func(port string) []string {
		return []string{rig.WriteFile(t, "sentinel.conf", fmt.Sprintf(
			"port %s\nbind 127.0.0.1\nsentinel monitor main 127.0.0.1 %s 1\nsentinel down-after-milliseconds main 3000\nsentinel failover-timeout main 10000\n",
			port, master.Port)), "--sentinel"}
	})
	f := newFleet(t, "redis+sentinel://"+sentinel.Addr+"?master_name=main", 2)
	backlog(f)
	rig.Must(t, master.Client().Wait(t.Context(), 1, 2*time.Second).Err())
	master.Kill()
	drains(t, f, slots)
}

func shardOf(t *testing.T, cluster testredis.Cluster, key string) (shard, slot int) {
	slot = int(cluster[0].Client().ClusterKeySlot(t.Context(), key).Val())
	return slot / 5462, slot
}

func TestClusterWhileASlotMoves(t *testing.T) {
	t.Parallel()
	for name, key := range map[string]string{"policy": script.LimitsPrefix("api"), "queue": "asynq:{default}:"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cluster := testredis.StartCluster(t)
			f := newFleet(t, cluster.URL(), 2)
			backlog(f)
			beginMove(t, cluster, key).finish()
			drains(t, f, slots)

			shards := map[int]bool{}
			for i := range 20 {
				shard, _ := shardOf(t, cluster, script.LimitsPrefix(fmt.Sprint("api", i)))
				shards[shard] = true
			}
			if len(shards) != 3 {
				t.Errorf("20 policies are on %d shards", len(shards))
			}
		})
	}
}

func TestNoScriptRunsOnAHalfMovedPolicy(t *testing.T) {
	t.Parallel()
	for _, algorithm := range []throttle.Algorithm{throttle.TokenBucket, throttle.SlidingWindow} {
		t.Run(string(algorithm), func(t *testing.T) {
			t.Parallel()
			cluster := testredis.StartCluster(t)
			rdb, _, err := redisurl.Open(cluster.URL())
			rig.Must(t, err)
			t.Cleanup(func() { _ = rdb.Close() })
			limiter, err := throttle.New(rdb, throttle.Policy{Name: "api", Limits: []throttle.Limit{
				{Name: "each", Rate: throttle.Rate{N: 1, Period: time.Hour}, Per: throttle.PerTenant, Algorithm: algorithm},
			}})
			rig.Must(t, err)
			ask := func() (throttle.Probe, error) { return limiter.Allow(t.Context(), throttle.Request{Tenant: "a"}) }
			if probe, err := ask(); !probe.Allowed {
				t.Fatalf("the first call got %+v, %v", probe, err)
			}

			stateKey := script.LimitsPrefix("api") + "state"
			move := beginMove(t, cluster, stateKey)
			move.send(stateKey) // the tenant's spent bucket stays behind
			if probe, err := ask(); !errors.Is(err, throttle.ErrUnavailable) {
				t.Errorf("during the move a call got %+v, %v", probe, err)
			}

			move.finish()
			testredis.Eventually(t, time.Minute, "the spent bucket refuses a call", func() bool {
				probe, err := ask()
				return err == nil && !probe.Allowed
			})
		})
	}
}

// slotMove is a slot on its way from one master to the next.
type slotMove struct {
	t        *testing.T
	slot     int
	from, to *testredis.Server
}

func beginMove(t *testing.T, cluster testredis.Cluster, key string) slotMove {
	shard, slot := shardOf(t, cluster, key)
	m := slotMove{t, slot, cluster[shard], cluster[(shard+1)%3]}
	m.setSlot(m.to, "IMPORTING", m.from)
	m.setSlot(m.from, "MIGRATING", m.to)
	return m
}

func (m slotMove) setSlot(on *testredis.Server, state string, other *testredis.Server) {
	testredis.Do(m.t, on.Client(), "CLUSTER", "SETSLOT", fmt.Sprint(m.slot), state, other.Client().ClusterMyID(m.t.Context()).Val())
}

func (m slotMove) send(keys ...string) {
	testredis.Do(m.t, m.from.Client(), append([]string{"MIGRATE", "127.0.0.1", m.to.Port, "", "0", "5000", "REPLACE", "KEYS"}, keys...)...)
}

// finish takes up to three seconds, so that workers meet the slot half moved.
func (m slotMove) finish() {
	ctx, from := m.t.Context(), m.from.Client()
	step := 1 + int(from.ClusterCountKeysInSlot(ctx, m.slot).Val()/15)
	for {
		keys := from.ClusterGetKeysInSlot(ctx, m.slot, step).Val()
		if len(keys) == 0 {
			break
		}
		m.send(keys...)
		time.Sleep(200 * time.Millisecond)
	}
	m.setSlot(m.to, "NODE", m.to)
	m.setSlot(m.from, "NODE", m.to)
}
