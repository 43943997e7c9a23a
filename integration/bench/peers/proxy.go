package main

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"time"

	"github.com/redis/go-redis/v9"
)

// proxy is a bare ReverseProxy, which keeps as many connections as Sluice's gateway.
func proxy(*redis.Client) error {
	target, err := url.Parse(*api)
	if err != nil {
		return err
	}
	listener, err := net.Listen("tcp", *listen)
	if err != nil {
		return err
	}
	bare := httputil.NewSingleHostReverseProxy(target)
	bare.Transport = &http.Transport{MaxIdleConnsPerHost: 512}
	fmt.Println("ready")
	return (&http.Server{Handler: bare, ReadHeaderTimeout: time.Minute}).Serve(listener)
}
