package line

// Handle holds a line inside a public type, where only this module can reach it.
type Handle struct{ line *Line }

func (h *Handle) handle() *Handle { return h }

// Holder is a type that embeds a Handle, as throttle.Limiter does.
type Holder interface{ handle() *Handle }

// Of returns the line inside a holder.
func Of(h Holder) *Line { return h.handle().line }

// Into puts a line inside a holder, which it returns.
func Into[H Holder](h H, l *Line) H {
	h.handle().line = l
	return h
}
