package upstream

import (
	"strings"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/price"
	"github.com/sluice/sluice/internal/prompt"
)

// This file estimates a prompt for a provider whose limits leave out what it reads from its cache.

// keyPrefixes is the key of a request that lists the prefixes which it asks to have cached. No limit is kept for it.
const keyPrefixes = "@prefixes"

// maxMarks is how many prefixes Anthropic lets a request mark.
const maxMarks = 4

// leaveOutCached takes out of a request's estimate the longest prefix that this process has lately seen cached.
// Another process may have had more of it cached, so a prefix never makes a request too large for a limit.
func leaveOutCached(limiter *limit.Limiter, r limit.Request, body []byte) {
	var cached, cacheable int64
	var marked []string
	for _, prefix := range prompt.Prefixes(body) {
		cacheable = prefix.Tokens
		if limiter.CachedPrefixes.Get(prefix.ID) {
			cached = prefix.Tokens
		}
		if prefix.Marked {
			marked = append(marked, prefix.ID)
		}
	}
	if len(marked) == 0 {
		return
	}
	r.Keys[keyPrefixes] = strings.Join(marked[max(len(marked)-maxMarks, 0):], " ")
	for _, unit := range []string{Tokens, InputTokens} {
		whole, counted := r.Cost[unit]
		if !counted {
			continue
		}
		r.Cost[unit] = max(whole-cached, 1)
		for _, l := range limiter.Spec().Limits {
			if l.Unit == unit && l.IsTooSmallFor(r) {
				r.Cost[unit] = max(l.QuotaOf(r.Value(l.Per)).Burst, whole-cacheable)
			}
		}
	}
}

// noteCached remembers a request's marked prefixes, if its usage shows that the cache was used.
func noteCached(limiter *limit.Limiter, r limit.Request, used price.Amounts) {
	if used[price.UnitCacheWrite]+used[price.UnitCacheRead] > 0 {
		for id := range strings.FieldsSeq(r.Keys[keyPrefixes]) {
			limiter.CachedPrefixes.Set(id, true)
		}
	}
}
