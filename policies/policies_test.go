package policies_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/testredis"
	"github.com/sluice/sluice/policies"
)

func TestLoadNamesWhatIsMissing(t *testing.T) {
	_, err := policies.Load("../examples/configs/openai.yaml", "opneai")
	if !strings.Contains(fmt.Sprint(err), `no API is called "opneai"; there are: openai`) {
		t.Errorf("a wrong name: got %v", err)
	}
	_, err = policies.Load("missing.yaml", "openai")
	if !strings.Contains(fmt.Sprint(err), "missing.yaml: no such file") {
		t.Errorf("a wrong path: got %v", err)
	}
}

func TestPublishedTellsAnOutageFromAnUnknownPolicy(t *testing.T) {
	rdb := testredis.AnyClient(t)
	_, err := policies.Published(t.Context(), rdb, "api")
	if !errors.Is(err, policies.ErrNotPublished) {
		t.Errorf("with an empty Redis: got %v", err)
	}
	_ = rdb.Close()
	_, err = policies.Published(t.Context(), rdb, "api")
	if err == nil || errors.Is(err, policies.ErrNotPublished) {
		t.Errorf("with no Redis: got %v", err)
	}
}
