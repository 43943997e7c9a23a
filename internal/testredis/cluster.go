package testredis

import (
	"context"
	"strconv"
	"strings"
	"time"
)

// Cluster is three masters, each with a third of the slots.
type Cluster []*Server

// StartCluster starts a cluster, and waits until every node agrees that it is up.
func StartCluster(t T) Cluster {
	t.Helper()
	var nodes Cluster
	bus := ""
	for i, first := range []int{0, 5462, 10924} {
		port := FreePort(t)
		node := Start(t, "--cluster-enabled", "yes", "--cluster-port", port)
		rdb := node.Client()
		Do(t, rdb, "CLUSTER", "ADDSLOTSRANGE", strconv.Itoa(first), strconv.Itoa(min(first+5461, 16383)))
		Do(t, rdb, "CLUSTER", "SET-CONFIG-EPOCH", strconv.Itoa(i+1))
		nodes = append(nodes, node)
		if i == 0 {
			bus = port
		} else {
			Do(t, rdb, "CLUSTER", "MEET", "127.0.0.1", nodes[0].Port, bus)
		}
	}
	for _, node := range nodes {
		rdb := node.Client()
		Eventually(t, time.Minute, "the cluster is up", func() bool {
			return strings.Contains(rdb.ClusterInfo(context.Background()).Val(), "cluster_state:ok")
		})
	}
	return nodes
}

// URL is the cluster's address as the commands take it.
func (c Cluster) URL() string { return "redis+cluster://" + c[0].Addr }
