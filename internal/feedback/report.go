package feedback

import (
	"context"
	"strconv"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/script"
)

// Allowance has the fields of upstream.Allowance, which converts to it.
type Allowance struct {
	Unit      string
	Remaining int64
	Limit     int64
	Reset     time.Duration
	// Refills is set if the quota comes back steadily, and is full at Reset.
	Refills bool
}

// Report passes on what the call's reply said of the quota, which it may have named.
func (c *Call) Report(ctx context.Context, quota string, allowances []Allowance) error {
	request := script.ReportRequest{Keys: c.Demand().Keys, Quota: limit.EscapeValue(quota), At: c.Grant().At}
	for _, a := range allowances {
		_, rest, charged := strings.Cut(","+c.Grant().Marks, ","+a.Unit+"=")
		if !limit.ValidName(a.Unit) || a.Remaining < 0 || a.Remaining > limit.MaxUnits || a.Limit > limit.MaxUnits || a.Reset <= 0 {
			continue
		}
		mark := int64(-1)
		if text, _, _ := strings.Cut(rest, ","); charged {
			mark, _ = strconv.ParseInt(text, 10, 64) // the script wrote it
		} else if limit.CostOf(c.Request().Cost, a.Unit) == 0 {
			continue
		}
		c.Limiter().Count(a.Unit)
		request.Allowances = append(request.Allowances, script.Allowance{
			Unit: a.Unit, Mark: mark, Remaining: a.Remaining, Size: max(a.Limit, 0), Reset: a.Reset, Refills: a.Refills && a.Limit > a.Remaining,
		})
	}
	if len(request.Allowances) == 0 {
		return nil
	}
	defer c.Limiter().Freed()
	_, err := script.Report.Run(context.WithoutCancel(ctx), c.Limiter().Runner(), request)
	return err
}
