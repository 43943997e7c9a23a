package prompt_test

import (
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/prompt"
)

func TestMeasure(t *testing.T) {
	picture := strings.Repeat("A", 40_000)
	for name, c := range map[string]struct {
		body string
		want prompt.Size
	}{
		"a chat":          {`{"messages":[{"role":"user","content":"12345678"}],"max_tokens":50,"n":3}`, prompt.Size{Input: 2, Cap: 50, Answers: 3}},
		"Gemini's config": {`{"contents":"1234","generationConfig":{"maxOutputTokens":70,"candidateCount":2}}`, prompt.Size{Input: 1, Cap: 70, Answers: 2}},
		"encoded tokens":  {`{"input":[9906,1917,0]}`, prompt.Size{Input: 3, Answers: 1}},
		"a data URL":      {`{"input":"data:image/png;base64,` + picture + `"}`, prompt.Size{Input: 1000, Answers: 1}},
		"inline data":     {`{"contents":[{"data":"` + picture + `"}]}`, prompt.Size{Input: 1000, Answers: 1}},
		"no JSON":         {`prompt`, prompt.Size{Answers: 1}},
	} {
		if got := prompt.Measure([]byte(c.body)); got != c.want {
			t.Errorf("%s: got %+v, want %+v", name, got, c.want)
		}
	}
}

func TestAnImageCountsAlikeHoweverItIsGiven(t *testing.T) {
	byURL := prompt.MostInput([]byte(`{"content":[{"source":{"type":"url","url":"https://example.com/a.png"}}]}`))
	inline := prompt.MostInput([]byte(`{"content":[{"source":{"type":"base64","data":"` + strings.Repeat("A", 40_000) + `"}}]}`))
	if byURL != inline || byURL < 1000 {
		t.Errorf("an image is %d tokens by its URL, and %d inline", byURL, inline)
	}
}
