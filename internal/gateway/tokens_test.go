package gateway_test

import (
	"encoding/base64"
	"net/http/httputil"
	"strings"
	"testing"
)

func TestTokenIsAcceptedWhereTheAPITakesItsKey(t *testing.T) {
	s := start(t, "pool: [{name: one, headers: {xi-api-key: key-of-one-1}}, {name: two}]", "", ok)
	basic := base64.StdEncoding.EncodeToString([]byte("api:" + token))
	for _, header := range [][2]string{
		{"Xi-Api-Key", token}, {"Xi-Api-Key", "Basic " + basic}, {"Authorization", "DeepL-Auth-Key " + token},
		{"Authorization", "Token token=" + token}, {"Authorization", "Basic " + basic},
	} {
		s.expect(s.send("GET", "/proxy/api/x", "", "Authorization", "", header[0], header[1], "Sluice-Member", "two"), 200, "")
	}
	for _, parameter := range []string{"key", "sig"} {
		s.expect(s.send("GET", "/proxy/api/x?"+parameter+"="+token, "", "Authorization", ""), 200, "")
	}
	s.expect(s.send("GET", "/proxy/other/x", "", "Authorization", "", "Xi-Api-Key", token), 401, "")
	s.expect(s.send("GET", "/proxy/api/x?q="+token, "", "Authorization", ""), 401, "")
	for _, call := range s.seen() {
		if dump, _ := httputil.DumpRequest(call, false); strings.Contains(string(dump), token) || strings.Contains(string(dump), basic) {
			t.Errorf("the API got the token:\n%s", dump)
		}
	}
}
