package cli

import (
	"cmp"
	"context"
	"encoding/csv"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/internal/batch/table"
	"github.com/sluice/sluice/internal/ledger"
	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/status"
)

// spendReport is the command worker spend.
type spendReport struct {
	by            []string
	month         string
	asJSON, asCSV bool
}

func spendCommand(s *settings) *cobra.Command {
	r := &spendReport{}
	cmd := &cobra.Command{
		Use:     "spend",
		Short:   "Show what a month's calls have cost, for each API",
		Example: "  worker spend --by tenant\n  worker spend --by tenant,model --month 2026-12 --csv > december.csv",
		Args:    cobra.NoArgs,
		PreRunE: func(*cobra.Command, []string) error { return r.check() },
		RunE:    s.manage(func(ctx context.Context, f *fleet, _ []string) error { return r.run(ctx, f) }),
	}
	cmd.Flags().StringSliceVar(&r.by, "by", nil, "a row for each value of these `COLUMNS`: any of tenant, model and member")
	cmd.Flags().StringVar(&r.month, "month", "", "the `MONTH` in UTC, such as 2026-12 (default: this one)")
	cmd.Flags().BoolVar(&r.asJSON, "json", false, "print JSON")
	cmd.Flags().BoolVar(&r.asCSV, "csv", false, "print CSV")
	cmd.MarkFlagsMutuallyExclusive("json", "csv")
	return cmd
}

func (r *spendReport) check() error {
	for i := range r.by {
		r.by[i] = strings.TrimSpace(r.by[i])
		switch column := r.by[i]; {
		case !slices.Contains([]string{"tenant", "model", "member"}, column):
			return usagef("--by: %q is not tenant, model or member", column)
		case slices.Contains(r.by[:i], column):
			return usagef("--by names %s twice", column)
		}
	}
	r.month = cmp.Or(r.month, limit.MonthOf(time.Now()))
	month, err := time.Parse("2006-1", r.month)
	if err != nil {
		return usagef("--month: %q is not a year and a month, such as 2026-12", r.month)
	}
	r.month = limit.MonthOf(month)
	return nil
}

// spendRow has nil for a column that was not asked for.
type spendRow struct {
	API       string       `json:"api"`
	Tenant    *string      `json:"tenant,omitempty"`
	Model     *string      `json:"model,omitempty"`
	Member    *string      `json:"member,omitempty"`
	Amount    status.Money `json:"amount"`
	Estimated status.Money `json:"estimated"`
}

// names lists the row's API, and then its value for each of some columns.
func (row spendRow) names(by []string) []string {
	names := []string{row.API}
	for _, column := range by {
		names = append(names, *map[string]*string{"tenant": row.Tenant, "model": row.Model, "member": row.Member}[column])
	}
	return names
}

// asked returns a value if its column was asked for, and else nil.
func (r *spendReport) asked(column, value string) *string {
	if !slices.Contains(r.by, column) {
		return nil
	}
	return &value
}

// rowsOf groups an API's accounts by the columns, and puts the dearest first.
func (r *spendReport) rowsOf(api string, accounts map[ledger.Account]ledger.Sum) []spendRow {
	groups := map[string]spendRow{}
	for account, sum := range accounts {
		row := spendRow{API: api, Tenant: r.asked("tenant", account.Tenant), Model: r.asked("model", account.Model), Member: r.asked("member", account.Member)}
		group := fmt.Sprintf("%q", row.names(r.by))
		row.Amount, row.Estimated = groups[group].Amount+status.Money(sum.Amount), groups[group].Estimated+status.Money(sum.Estimated)
		groups[group] = row
	}
	rows := make([]spendRow, 0, len(groups))
	for _, group := range slices.Sorted(maps.Keys(groups)) {
		rows = append(rows, groups[group])
	}
	slices.SortStableFunc(rows, func(a, b spendRow) int { return cmp.Compare(b.Amount, a.Amount) })
	return rows
}

func (r *spendReport) run(ctx context.Context, f *fleet) error {
	names, err := f.everKnown(ctx)
	if err != nil {
		return err
	}
	rows := []spendRow{}
	for _, name := range names {
		accounts, err := ledger.Read(ctx, f.rdb, name, r.month)
		if err != nil {
			return err
		}
		rows = append(rows, r.rowsOf(name, accounts)...)
	}
	if len(rows) == 0 {
		notef("Nothing is recorded for %s. Only the calls of an API that has prices are.", r.month)
	}
	switch {
	case r.asJSON:
		return printJSON(rows)
	case r.asCSV:
		return r.writeCSV(rows)
	}
	return r.writeTable(rows)
}

func (r *spendReport) header() []string {
	return slices.Concat([]string{"api"}, r.by, []string{"amount", "estimated"})
}

func (r *spendReport) writeCSV(rows []spendRow) error {
	records := [][]string{r.header()}
	for _, row := range rows {
		record := row.names(r.by)
		for i := range record {
			record[i] = table.AsText(record[i])
		}
		records = append(records, append(record, row.Amount.String(), row.Estimated.String()))
	}
	return csv.NewWriter(os.Stdout).WriteAll(records)
}

func (r *spendReport) writeTable(rows []spendRow) error {
	var text strings.Builder
	text.WriteString(strings.ToUpper(strings.Join(r.header(), "\t")) + "\n")
	var total spendRow
	for _, row := range rows {
		for _, name := range row.names(r.by) {
			text.WriteString(cmp.Or(status.Printable(name), "(none)") + "\t")
		}
		fmt.Fprintf(&text, "%s\t%s\n", row.Amount, row.Estimated)
		total.Amount, total.Estimated = total.Amount+row.Amount, total.Estimated+row.Estimated
	}
	if len(rows) > 1 {
		fmt.Fprintf(&text, "(all of %s)%s\t%s\t%s\n", r.month, strings.Repeat("\t", len(r.by)), total.Amount, total.Estimated)
	}
	return status.Align(os.Stdout, text.String())
}
