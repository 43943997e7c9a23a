package status

import (
	"fmt"
	"testing"
	"time"

	"github.com/sluice/sluice/throttle"
)

func TestReasonKeepsWhatIsSluicesAndDropsWhatIsTheUsers(t *testing.T) {
	spent := &throttle.SpentError{Limit: "monthly", Value: "ann@example.com", RetryAfter: time.Hour}
	tokens := &throttle.CostError{Limit: "tpm", Unit: "tokens", Cost: 250_000, Capacity: 200_000}
	money := &throttle.CostError{Limit: "each", Unit: throttle.Spend, Cost: 12_345_000, Capacity: 2_500_000}
	for _, c := range [][2]string{
		{`HTTP 400: Bad Request: {"error":{"message":"my prompt","code":"context_length_exceeded"}}`, "HTTP 400 (context_length_exceeded)"},
		{`HTTP 400: Bad Request (content_filter): {"error":{"type":"invalid_request","message":"cut sh`, "HTTP 400 (content_filter)"},
		{`HTTP 400: Bad Request: {"error":{"code":400,"status":"INVALID_ARGUMENT"}}`, "HTTP 400 (INVALID_ARGUMENT)"},
		{`HTTP 400: Bad Request: {"error":"my prompt is bad"}`, "HTTP 400"},
		{`HTTP 500: Internal Server Error: no such user (alice): sorry`, "HTTP 500"},
		{`HTTP 200 with an error: {"ok":false,"error":"channel_not_found"}`, "HTTP 200 with an error (channel_not_found)"},
		{fmt.Sprintf(`%v (policy api, tenant "ann@example.com")`, spent), `the limit "monthly" is spent for "ann@example.com"`},
		{`sluice: no price for the model "gpt-4o-2024-08-06", and api has a budget`, `sluice: no price for the model "gpt-4o-2024-08-06", and api has a budget`},
		{tokens.Error(), tokens.Error()},
		{money.Error(), money.Error()},
		{`order 4711023 of "a \"private\" name" is late: {"x":1}`, "order … of … is late: …"},
		{"", "no reason was recorded"},
	} {
		if got := Reason(c[0]); got != c[1] {
			t.Errorf("%s\n got %s\nwant %s", c[0], got, c[1])
		}
	}
}
