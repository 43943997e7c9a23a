// Package upstream listens to the API. A [Dialect] reads a provider's replies,
// and a [Transport] passes what it reads to the fleet's limiter: one refusal
// pauses everyone, the real rate is learned, quota headers are believed, and a
// call's tokens are estimated before it and settled after.
//
// The dialects are tested against the providers' documented formats, not
// against their live APIs.
package upstream
