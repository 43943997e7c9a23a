package mockapi

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
)

// Embed answers a request as OpenAI's /v1/embeddings does, but with the last input first. A word is a token, and an
// embedding has the length of its text. One empty input fails the whole call.
func Embed(request []byte) (status int, reply string, tokens int) {
	var body struct {
		Model string
		Input json.RawMessage
	}
	_ = json.Unmarshal(request, &body) // it then has no input
	var texts []string
	if json.Unmarshal(body.Input, &texts) != nil {
		texts = make([]string, 1)
		_ = json.Unmarshal(body.Input, &texts[0])
	}
	if len(texts) == 0 || len(texts) > 2048 || slices.Contains(texts, "") {
		return http.StatusBadRequest, `{"error":{"message":"'$.input' is invalid.","type":"invalid_request_error","param":null,"code":null}}`, 0
	}
	var data []string
	for i, text := range slices.Backward(texts) {
		tokens += len(strings.Fields(text))
		data = append(data, fmt.Sprintf(`{"object":"embedding","index":%d,"embedding":[%d]}`, i, len(text)))
	}
	const form = `{"object":"list","data":[%s],"model":%q,"usage":{"prompt_tokens":%d,"total_tokens":%[3]d}}`
	return http.StatusOK, fmt.Sprintf(form, strings.Join(data, ","), body.Model, tokens), tokens
}
