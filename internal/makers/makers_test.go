package makers

import (
	"fmt"
	"testing"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/line"
	"github.com/sluice/sluice/internal/testredis"
)

func TestIDsThatARequestNames(t *testing.T) {
	for _, c := range [][3]string{
		{"/v1/chat/completions", `{"messages":[{"content":"say \"file_id\": \"x1\""}, "file_id"]}`, "[]"},
		{"/v1beta/models/gemini-2.5:generateContent", `{"parts":[{"fileData":{"fileUri":"https://h.invalid/v1beta/files/abc1"}}]}`, "[abc1]"},
		{"/v1/responses", `{"input":[{"file_id":"file-2"}], "previous_response_id" : "resp_1", "conversation":{"id":"conv_3"}}`, "[resp_1 conv_3 file-2]"},
		{"/v1/responses", `{"previous_response_id":null,"tools":[{"vector_store_ids":["vs_1"]}]}`, "[vs_1]"},
		{"/v1/batches/b1/cancel?after=b2", "", "[b1]"},
	} {
		if got := fmt.Sprint(namedIn(c[0], []byte(c[1]))); got != c[2] {
			t.Errorf("%s %s names %s, want %s", c[0], c[1], got, c[2])
		}
	}
}

func TestThoseUsedLongestAgoAreForgotten(t *testing.T) {
	testredis.OnBoth(t, func(t *testing.T, clock *testredis.Frozen) {
		l := line.New(clock.Client, limit.Spec{Name: "api"})
		for _, step := range [][3]string{
			{"a", "first", "a"}, {"b", "second", "b"}, {"", "first", "a"}, {"b", "third", "b"}, {"", "second", ""}, {"", "first", "a"},
		} {
			clock.Advance(keptFor / 10)
			if got := run(l, step[0], []string{step[1]}, 2); got != step[2] {
				t.Errorf("%v: got %q", step, got)
			}
		}
	})
}
