package upstream

import (
	"bytes"
	"io"
	"net/http"
)

// maxDeniedBytes is the most that is kept of a 403 or a 404 while another member is tried.
const maxDeniedBytes = 1 << 20

// deniedCall is a call that has ended in a 403 or a 404, and that another member may take.
type deniedCall struct {
	*call
	resp *http.Response
}

// setAside ends a call, so that it holds no slot, and keeps its reply.
func setAside(c *call, resp *http.Response) *deniedCall {
	body, _ := io.ReadAll(io.LimitReader(resp.Body, maxDeniedBytes)) // the status says enough
	_ = resp.Body.Close()
	resp.Body, resp.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
	resp.Header.Del("Content-Length")
	return &deniedCall{c, resp}
}

// differsFrom reports whether a call is to another member. It is to the same one if no other is in service.
func (d *deniedCall) differsFrom(next *call) bool {
	return next.payer.Grant().Member != d.payer.Grant().Member
}

// giveUp returns the reply after all. unused is a call that has been admitted in vain, or nil.
func (d *deniedCall) giveUp(unused *call) *http.Response {
	if unused != nil {
		unused.refund()
	}
	return d.resp
}

// report tells the fleet that another member has taken the same call.
func (d *deniedCall) report() {
	_ = d.payer.Doubt(d.ctx, d.reply.Reason+", while the same calls pass at another member") // the next such call will say as much
}
