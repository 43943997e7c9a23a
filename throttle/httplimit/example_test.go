package httplimit_test

import (
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"

	"github.com/sluice/sluice/throttle"
	"github.com/sluice/sluice/throttle/httplimit"
)

func ExampleNew() {
	limiter, err := throttle.NewLocal(throttle.Policy{Name: "site", Limits: []throttle.Limit{
		{Name: "per-address", Rate: throttle.PerMinute(1), Per: throttle.PerTenant},
	}})
	if err != nil {
		log.Fatal(err)
	}
	// The handler could as well be an httputil.ReverseProxy.
	site := httplimit.New(limiter, httplimit.ByAddress(0))(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))

	for range 2 {
		w := httptest.NewRecorder()
		site.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))
		fmt.Println(w.Code, w.Header().Get("RateLimit-Remaining"), w.Header().Get("Retry-After") != "")
	}
	// Output:
	// 200 0 false
	// 429 0 true
}
