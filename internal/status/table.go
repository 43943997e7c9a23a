package status

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/sluice/sluice/internal/broker"
	"github.com/sluice/sluice/throttle"
)

// listedHeldUp is how much of what is held up a table shows, unless it is asked for all.
const listedHeldUp = 10

// WriteTable writes the report for a person.
func (r Report) WriteTable(w io.Writer, all bool) error {
	var text strings.Builder
	for _, p := range r.Policies {
		p.write(&text, all)
	}
	if len(r.Policies) == 0 {
		text.WriteString("No worker has published a policy in this Redis.\n\n")
	}
	writeQueues(&text, r.Queues)
	return Align(w, text.String())
}

func (q Queue) isNearlyFull() bool { return q.archived >= broker.ArchiveNearlyFull }

func writeQueues(text *strings.Builder, queues []Queue) {
	var notes strings.Builder
	if len(queues) > 0 {
		text.WriteString("QUEUE\tIN LINE\tPENDING\tRUNNING\tTO RETRY\tFAILED\n")
	}
	for _, q := range queues {
		fmt.Fprintf(text, "%s\t%d\t%d\t%d\t%d\t%d\n", Printable(q.Name), q.Waiting, q.Pending, q.Running, q.Retrying, q.archived)
		if q.isNearlyFull() {
			fmt.Fprintf(&notes, "%s: asynq keeps %d failed tasks a queue, and deletes the oldest of any more\n", Printable(q.Name), broker.ArchiveSize)
		}
		if q.AtProvider > 0 {
			fmt.Fprintf(&notes, "%s: and %s whose jobs are at the provider\n", Printable(q.Name), Count(q.AtProvider, "task"))
		}
		if len(q.Unserved) > 0 {
			fmt.Fprintf(&notes, "%s: no worker serves %s\n", Printable(q.Name), Printable(strings.Join(q.Unserved, ", ")))
		}
	}
	text.WriteString(notes.String())
}

// Align writes text whose columns are separated by tabs.
func Align(w io.Writer, text string) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	if _, err := io.WriteString(table, text); err != nil {
		return err
	}
	return table.Flush()
}

// writeHeading writes the policy's state, its line and its troubles.
func (p Policy) writeHeading(text *strings.Builder) {
	fmt.Fprintf(text, "%s: %s", p.Name, stateWords(p.State))
	if p.WaitingOn != "" {
		text.WriteString(", waiting on " + p.WaitingOn)
	}
	fmt.Fprintf(text, "\n  %d waiting", p.Waiting)
	if p.Waiting > 0 {
		fmt.Fprintf(text, ", the oldest for %s", Duration(p.Oldest))
	}
	switch {
	case p.DrainUnknown != "":
		text.WriteString("; no time can be given, since " + p.DrainUnknown)
	case p.Drain > 0 && p.HeldUpWaiting > 0:
		fmt.Fprintf(text, "; about %s for the %d not held up", Duration(p.Drain), p.Waiting-p.HeldUpWaiting)
	case p.Drain > 0:
		fmt.Fprintf(text, ", drained in about %s", Duration(p.Drain))
	}
	text.WriteString("\n")
	for _, trouble := range p.Troubles {
		text.WriteString("  ! " + trouble + "\n")
	}
}

func (p Policy) write(text *strings.Builder, all bool) {
	p.writeHeading(text)
	fmt.Fprintf(text, "  %d pending, %d running, %d waiting to retry", p.Pending, p.Running, p.Retrying)
	if p.Estimated {
		text.WriteString(" (by a sample of a shared queue)")
	}
	for _, f := range p.Retries[:min(len(p.Retries), 5)] {
		fmt.Fprintf(text, "\n    %d to be tried again: %s", f.Count, Printable(f.Reason))
	}
	if p.Jobs > 0 {
		text.WriteString("\n  " + p.JobWords())
	}
	fmt.Fprintf(text, "\n  %d admitted, %d refused by the API, %d failed\n", p.Admitted, p.Refused, p.Failed)
	for _, f := range p.Failures[:min(len(p.Failures), 5)] {
		fmt.Fprintf(text, "    %d of the latest: %s\n", f.Count, Printable(f.Reason))
	}
	if p.Learned > 0 {
		fmt.Fprintf(text, "  learned rate: %.3g calls a second\n", p.Learned)
	}
	for _, c := range p.Cooldowns {
		if whose := c.whose(); whose != "" {
			learned := strings.TrimPrefix(fmt.Sprintf(", learned rate %.3g/s", c.Learned), ", learned rate 0/s")
			fmt.Fprintf(text, "  %s: cooldown %s%s %s\n", whose, Duration(c.Left), learned, Printable(c.Reason))
		}
	}
	for _, s := range p.Stops {
		fmt.Fprintf(text, "  %s: stopped for %s, next trial in %s: %s\n", s.Scope, Duration(s.Age), Duration(s.NextTrial), Printable(s.Reason))
	}
	for _, m := range p.Members {
		fmt.Fprintf(text, "  member %s: %s\n", m.Name, strings.TrimSuffix(m.State+": "+Printable(m.Reason), ": "))
	}
	for _, t := range p.PausedTenants {
		fmt.Fprintf(text, "  tenant %s: %s\n", Printable(t.Tenant), strings.TrimSuffix("paused: "+Printable(t.Reason), ": "))
	}
	p.writeLimits(text)
	p.writeHeldUp(text, all)
	p.writeTenants(text)
	text.WriteString("\n")
}

func (p Policy) writeHeldUp(text *strings.Builder, all bool) {
	if len(p.HeldUp) > 0 {
		text.WriteString("\n  HELD UP\tTASKS\tBY\n")
	}
	for i, h := range p.HeldUp {
		if i == listedHeldUp && !all {
			fmt.Fprintf(text, "  and %s%d more, which --all lists\n", atLeast(!p.HeldUpPartial), len(p.HeldUp)-i)
			break
		}
		tasks := fmt.Sprint(h.Waiting, " waiting")
		if h.Fails {
			tasks = "fail"
		}
		fmt.Fprintf(text, "  %s\t%s\t%s\n", h.Who, tasks, h.Why)
	}
}

// JobWords says how the policy's jobs stand.
func (p Policy) JobWords() string {
	text := fmt.Sprintf("%s running at the provider, the oldest for %s", Count(p.Jobs, "job"), Duration(p.OldestJob))
	if p.PollsWaitOn != "" {
		text += "; polls wait on " + p.PollsWaitOn
	}
	return text
}

func (p Policy) writeLimits(text *strings.Builder) {
	if len(p.Limits) > 0 {
		text.WriteString("  LIMIT\tLEFT\tIN USE\tIN FORCE\tCONFIGURED\n")
	}
	for _, l := range p.Limits {
		left := "per " + l.Per
		if l.Remaining != nil {
			left = l.left(*l.Remaining, l.Capacity)
		}
		fmt.Fprintf(text, "  %s\t%s\t%s\t%s\t%s\n", l.Name, left, l.use(l.Used, l.PeriodUse, l.Use), l.InForce, l.Configured)
		for i, v := range slices.Concat(l.Overrides, l.Values) {
			note := "(overridden)"
			if i >= len(l.Overrides) {
				note = ""
				if slices.ContainsFunc(l.Overrides, func(o Value) bool { return o.Value == v.Value }) {
					continue
				}
			}
			fmt.Fprintf(text, "    %s\t%s\t%s\t%s\t%s\n", cmp.Or(Printable(v.Value), "(none)"), l.left(v.Remaining, v.Capacity), l.use(v.Used, v.PeriodUse, v.Use), v.InForce, note)
		}
	}
}

func (p Policy) writeTenants(text *strings.Builder) {
	if len(p.Tenants) > 0 {
		text.WriteString("\n  TENANT\tWAITING\n")
	}
	for _, t := range p.Tenants {
		fmt.Fprintf(text, "  %s\t%d\n", cmp.Or(Printable(t.Tenant), "(none)"), t.Waiting)
	}
	if more := p.TenantCount - int64(len(p.Tenants)); more > 0 {
		fmt.Fprintf(text, "  and %d more\n", more)
	}
	if p.Spend != nil {
		fmt.Fprintf(text, "\n  SPENT IN %s\t%s", p.Spend.Month, p.Spend.Amount)
		if p.Spend.Estimated > 0 {
			fmt.Fprintf(text, ", of which %s is estimated", p.Spend.Estimated)
		}
		text.WriteString("\n")
		for _, t := range p.Spend.Tenants {
			fmt.Fprintf(text, "  %s\t%s\n", cmp.Or(Printable(t.Tenant), "(none)"), t.Amount)
		}
	}
}

func (l Limit) left(remaining, capacity int64) string {
	if l.Unit == "spend" {
		return fmt.Sprintf("%s of %s", Money(remaining), Money(capacity))
	}
	return fmt.Sprintf("%d of %d", remaining, capacity)
}

// use words the units in a limit's period or in a second, or what is spent of a budget.
func (l Limit) use(units float64, own PeriodUse, budget Use) string {
	switch {
	case budget.Spent != nil && *budget.Reserved > 0:
		return fmt.Sprintf("%s spent, %s reserved", budget.Spent, budget.Reserved)
	case budget.Spent != nil:
		return budget.Spent.String() + " spent"
	case l.Unit == "spend":
		return "-"
	case l.Unit == "slots":
		return fmt.Sprintf("%.1f", units)
	case own.InPeriod != nil:
		_, period, _ := strings.Cut(throttle.Rate{N: 1, Period: time.Duration(own.Period * float64(time.Second))}.String(), "/")
		return fmt.Sprintf("%.0f/%s", *own.InPeriod, period)
	case l.PerSecond < 1:
		return fmt.Sprintf("%.1f/min", units*60)
	}
	return fmt.Sprintf("%.1f/s", units)
}
