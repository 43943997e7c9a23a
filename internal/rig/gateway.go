package rig

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"

	"github.com/sluice/sluice/internal/mockapi"
	"github.com/sluice/sluice/internal/testredis"
)

// Token is that of the gateways' one client.
const Token = "the-rigs-token"

// Gateway is a worker that serves the gateway.
type Gateway struct {
	*Process
	// URL is where the fleet's API is to be called.
	URL string
}

// AddGateway starts one, whose client may have any priority up to 10.
func (f *Fleet) AddGateway(args ...string) Gateway {
	f.t.Helper()
	config, err := os.ReadFile(f.Config)
	Must(f.t, err)
	path := WriteFile(f.t, "gateway.yaml", fmt.Sprintf("%sgateway: {clients: {rig: {token: %s, max_priority: 10}}}\n", config, Token))
	port := testredis.FreePort(f.t)
	g := Gateway{f.Start("worker", append(args, "--gateway", port, "--config", path)...), "http://127.0.0.1:" + port + "/proxy/api"}
	g.Await("worker started")
	f.Limiter()
	return g
}

var callers = &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 1000}}

// Call makes a call as its body's tenant, and returns the status, or 0. header is names and values in turn.
func (g Gateway) Call(ctx context.Context, body mockapi.Body, header ...string) int {
	data, _ := json.Marshal(body)
	return Post(ctx, g.URL+"/call", data, append(header, "Authorization", "Bearer "+Token, "Sluice-Tenant", body.Tenant)...)
}

// Post sends JSON, reads the reply, and returns its status, or 0.
func Post(ctx context.Context, url string, body []byte, header ...string) int {
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, url, bytes.NewReader(body))
	if err != nil {
		return 0
	}
	for req.Header.Set("Content-Type", "application/json"); len(header) > 0; header = header[2:] {
		req.Header.Set(header[0], header[1])
	}
	resp, err := callers.Do(req)
	if err != nil {
		return 0
	}
	defer func() { _ = resp.Body.Close() }()
	if _, err := io.Copy(io.Discard, resp.Body); err != nil {
		return 0
	}
	return resp.StatusCode
}
