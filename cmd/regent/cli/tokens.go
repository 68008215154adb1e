package cli

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/regent-cp/regent/cmd/regent/cli/output"
	"github.com/regent-cp/regent/cmd/regent/cli/resolve"
	"github.com/regent-cp/regent/model"
)

func newTokensCommand(c *commandContext) *cobra.Command {
	revoke := newCommand("revoke TOKEN", "Revoke a token by its id or name, on every controller at once", "regent tokens revoke search-ci", func(args []string) error {
		tokens, err := listTokens(c)
		if err != nil {
			return err
		}
		t, err := resolve.FindByIDOrName(tokens, "token", args[0], func(t model.Token) string { return t.ID }, func(t model.Token) string { return t.Name })
		if err != nil {
			return err
		}
		if err := c.prompter.Confirm(c.ctx, "Revoke the %s token %s?", t.Role, t.Name); err != nil {
			return err
		}
		result, err := c.api.DeleteToken(c.ctx, t.ID, c.getWriteOptions())
		if err != nil {
			return err
		}
		return printWriteResult(c, "token "+t.Name, result)
	})
	revoke.Aliases = []string{"delete"}
	setCompletion(c, func(*commandContext, []string, string) []string {
		tokens, _ := listTokens(c)
		return mapSlice(tokens, func(t model.Token) string { return t.ID + "\t" + t.Name })
	}, revoke)
	return newCollectionCommand("tokens", "List, create and revoke API tokens", "regent tokens\nregent tokens create search-ci --role editor --tenant search", func() error {
		tokens, err := listTokens(c)
		if err != nil {
			return err
		}
		return printList(c, tokens, "There are no tokens, other than the one in the admin token file.", func(tokens []model.Token) *output.Table {
			t := output.NewTable("ID", "NAME", "ROLE", "TENANT", "CREATED", "EXPIRES")
			for _, token := range tokens {
				t.AddRow(token.ID, token.Name, string(token.Role), token.Tenant, output.FormatTime(token.Created), cmp.Or(output.FormatTime(token.Expires), "never"))
			}
			return t
		})
	}, newTokensCreateCommand(c), addYesFlag(c, addDryRunFlag(c, revoke)))
}

func listTokens(c *commandContext) ([]model.Token, error) {
	tokens, err := c.api.Tokens(c.ctx)
	return slices.DeleteFunc(tokens, func(t model.Token) bool { return c.tenant != "" && t.Tenant != c.tenant }), err
}

func newTokensCreateCommand(c *commandContext) *cobra.Command {
	role, expires := string(model.RoleViewer), ""
	cmd := newCommand("create NAME", "Create a token, and print it this once", "regent tokens create search-ci --role editor --tenant search --expires 90d",
		func(args []string) error {
			until, err := parseExpiry(expires, time.Now())
			if err != nil {
				return err
			}
			result, err := c.api.CreateToken(c.ctx, &model.Token{Name: args[0], Role: model.Role(role), Tenant: c.tenant, Expires: until}, c.getWriteOptions())
			if err != nil {
				return err
			}
			t := result.Document
			return c.stdout.Print(t, func() {
				c.stderr.PrintLine(output.Plain, "Created the %s token %s, with the id %s. It cannot be shown again.", t.Role, t.Name, t.ID)
				c.stdout.PrintValue(t.Token + "\n")
			})
		})
	addChoiceFlag(cmd, cmd.Flags(), &role, "role", "", "what it may do", model.RoleAdmin, model.RoleEditor, model.RoleViewer)
	cmd.Flags().StringVar(&expires, "expires", "", "`when` it stops working, such as 12h, 90d or 2030-01-31 (default: never)")
	return cmd
}

func parseExpiry(text string, now time.Time) (time.Time, error) {
	if text == "" {
		return time.Time{}, nil
	}
	if days, ok := strings.CutSuffix(text, "d"); ok {
		if n, err := strconv.ParseUint(days, 10, 16); err == nil {
			return now.AddDate(0, 0, int(n)), nil
		}
	}
	if d, err := time.ParseDuration(text); err == nil {
		return now.Add(d), nil
	}
	for _, layout := range []string{time.DateOnly, time.RFC3339} {
		if t, err := time.Parse(layout, text); err == nil && !t.IsZero() {
			return t, nil
		}
	}
	return time.Time{}, fmt.Errorf("--expires %q is neither a duration such as 12h or 90d, nor a date such as 2030-01-31", text)
}
