package cli

import (
	"cmp"
	"os"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
	"golang.org/x/term"
)

func onTerminal() bool { return term.IsTerminal(int(os.Stderr.Fd())) }

// newLogger writes for a person on a terminal, and elsewhere JSON. It keeps to
// so many copies of one message in 10 s.
func newLogger(level zapcore.LevelEnabler, copies int) *zap.Logger {
	format := zap.NewProductionEncoderConfig()
	format.EncodeTime, format.EncodeDuration = zapcore.ISO8601TimeEncoder, zapcore.StringDurationEncoder
	encoder := zapcore.NewJSONEncoder(format)
	if onTerminal() {
		format.EncodeTime = zapcore.TimeEncoderOfLayout("\r\x1b[K15:04:05") // the start clears a progress bar
		encoder = zapcore.NewConsoleEncoder(format)
	}
	return zap.New(zapcore.NewSamplerWithOptions(zapcore.NewCore(encoder, zapcore.Lock(os.Stderr), level), 10*time.Second, copies, 0))
}

func terminalColumns() int {
	columns, _, _ := term.GetSize(int(os.Stderr.Fd())) // it is 0 where that fails
	return cmp.Or(columns, 80)
}
