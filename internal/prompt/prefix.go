package prompt

import (
	"bytes"
	"crypto/sha256"
	"encoding/base64"
	"hash"
	"io"

	"github.com/tidwall/gjson"
)

// Prefix is the start of a prompt, up to the end of one of its blocks.
type Prefix struct {
	// ID is the same for the prompts of one model that begin alike.
	ID     string
	Tokens int64
	// Marked is set if the request asks for this prefix to be cached.
	Marked bool
}

// Prefixes lists those of a request to Anthropic, up to the last that is marked.
func Prefixes(body []byte) (prefixes []Prefix) {
	if !bytes.Contains(body, []byte(`"cache_control"`)) {
		return nil
	}
	sum, size, marked := sha256.New(), int64(0), 0
	hashText(sum, Field(body, "model"), 0)
	add := func(blocks gjson.Result) {
		for _, block := range blocks.Array() {
			hashText(sum, block, 0)
			size += promptBytes(block, 0)
			p := Prefix{base64.RawURLEncoding.EncodeToString(sum.Sum(nil)[:9]), size / bytesPerToken, block.Get("cache_control").IsObject()}
			if prefixes = append(prefixes, p); p.Marked {
				marked = len(prefixes)
			}
		}
	}
	add(Field(body, "tools"))
	add(Field(body, "system"))
	for _, message := range Field(body, "messages").Array() {
		add(message.Get("content"))
	}
	if len(prefixes) > 0 && Field(body, "cache_control").IsObject() {
		marked, prefixes[len(prefixes)-1].Marked = len(prefixes), true
	}
	return prefixes[:marked]
}

// hashText adds the values in a block to a sum, but not its mark, which moves from one turn to the next.
func hashText(sum hash.Hash, value gjson.Result, depth int) {
	if value.Type != gjson.JSON || depth == deepestPrompt {
		_, _ = io.WriteString(sum, value.Raw) // a hash cannot fail
		return
	}
	value.ForEach(func(key, item gjson.Result) bool {
		if key.Str != "cache_control" && key.Str != "type" {
			hashText(sum, item, depth+1)
		}
		return true
	})
}
