package httptask

import (
	"net/url"
	"testing"
)

func TestAHostMatchesOnAnyPortAndAWildcardOnlyUnderItsDomain(t *testing.T) {
	hosts := Hosts{"*.cdn.example.com", "files.example.com", "::1"}
	for address, want := range map[string]bool{
		"https://a.cdn.example.com/x": true, "http://A.b.CDN.example.com.:8443/x": true, "https://files.example.com:1/": true, "http://[::1]:80/": true,
		"https://cdn.example.com/": false, "https://acdn.example.com/": false, "https://a.cdn.example.com.example.org/": false,
		"https://a.files.example.com/": false, "https://example.org/a.cdn.example.com": false,
	} {
		if u, _ := url.Parse(address); hosts.has(u) != want {
			t.Errorf("%s is allowed: %v, want %v", address, !want, want)
		}
	}
}
