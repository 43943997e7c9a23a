package cli

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/batch"
	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/status"
)

func dryRun(ctx context.Context, job batch.Job) error {
	plan, err := batch.DryRun(ctx, job)
	if err != nil {
		return err
	}
	tokens, binding, duration := fmt.Sprint(plan.Tokens), plan.Binding, "about "+status.Duration(plan.Duration.Seconds())
	if job.API.Dialect.Estimate == nil && plan.Tokens == 0 {
		tokens = "none, without a dialect that counts them"
	}
	if binding == "" {
		binding, duration = "none", "as fast as the API answers"
	}
	if job.Via != nil {
		binding, duration = "the provider's queue", "up to 24 h for each time that the queue is filled"
	}
	if plan.AtProvider > 0 {
		notef("The provider's batch API has %d of the rows, which are left out of the estimates.", plan.AtProvider)
	}
	if plan.Answered > 0 {
		notef("%s answers %d of the rows, which are left out of the estimates.", job.Out, plan.Answered)
	}
	text := fmt.Sprintf("rows:\t%d\nbad rows:\t%d\n", plan.Rows, plan.Bad)
	if job.Dedupe {
		text += fmt.Sprintf("duplicates:\t%d, each of which saves a call\n", plan.Duplicates)
	}
	if job.Pack > 1 {
		text += fmt.Sprintf("calls:\t%d\n", plan.Calls)
	}
	text += fmt.Sprintf("estimated tokens:\t%s\nlimit that binds:\t%s\nexpected duration:\t%s\n", tokens, binding, duration)
	err = status.Align(os.Stdout, text)
	if err == nil && len(plan.Models) > 0 {
		err = status.Align(os.Stdout, modelTable(plan.Models, job.Via != nil))
	}
	if err == nil && plan.Bad > 0 {
		return fmt.Errorf("%d of %d rows are bad", plan.Bad, plan.Rows)
	}
	return err
}

func modelTable(models map[string]*batch.ModelPlan, isVia bool) string {
	text, notes := "\nMODEL\tROWS\tINPUT TOKENS\tOUTPUT TOKENS\tCOST\n", ""
	var total, batchTotal, unknown int64
	var lackTier []string
	for _, name := range slices.Sorted(maps.Keys(models)) {
		m, cost := models[name], "no price"
		output := fmt.Sprint("up to ", m.Output)
		if m.Uncapped > 0 {
			output = strings.TrimPrefix(fmt.Sprintf("%s, and no cap on %s", output, status.Count(m.Uncapped, "row")), "up to 0, and ")
		}
		if m.Cost != nil {
			cost, total = "up to "+rounded(*m.Cost), total+*m.Cost
			batchTotal += *cmp.Or(m.BatchCost, m.Cost)
			if m.BatchCost == nil {
				lackTier = append(lackTier, status.Printable(name))
			}
			if m.Unknown > 0 {
				cost, unknown = cost+", and an unknown part", unknown+m.Unknown
			}
			if m.Uncapped > 0 {
				notes = "A row with no cap on its output is priced at the model's max_output.\n"
			}
		}
		text += fmt.Sprintf("%s\t%d\tabout %d\t%s\t%s\n", status.Printable(name), m.Rows, m.Input, output, cost)
	}
	if total > 0 {
		text += "\nestimated cost: up to " + rounded(total) + "\n"
	}
	if total > 0 && (isVia || batchTotal < total) {
		text += "by the batch API: up to " + rounded(batchTotal) + "\n"
	}
	if len(lackTier) > 0 && (isVia || batchTotal < total) {
		notes += "No tier batch lowers the price of " + strings.Join(lackTier, ", ") + ". Add tiers: {batch: 0.5} to it.\n"
	}
	if unknown > 0 {
		notes += fmt.Sprintf("%s no amount of a unit that has a price, so that unit is left out. Give it a default under units.\n", counted(unknown, "row", "gives", "give"))
	}
	return text + notes
}

// rounded writes an amount to a hundredth of a cent, upwards.
func rounded(amount int64) string {
	const step = limit.Currency / 10_000
	return limit.FormatMoney((amount + step - 1) / step * step)
}
