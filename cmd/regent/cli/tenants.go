package cli

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/regent-cp/regent/api/client"
	"github.com/regent-cp/regent/cmd/regent/cli/output"
	"github.com/regent-cp/regent/cmd/regent/cli/patch"
	"github.com/regent-cp/regent/model"
)

func newTenantsCommand(c *commandContext) *cobra.Command {
	newEditCommand := func(use, short, example string, parse func([]string) (patch.Patch, error)) *cobra.Command {
		return setCompletion(c, completeTenants, addDryRunFlag(c, newCommand(use, short, example, func(args []string) error {
			p, err := parse(args[1:])
			if err != nil {
				return err
			}
			return editTenant(c, args[0], p)
		})))
	}
	deleteCommand := newCommand("delete TENANT", "Delete a tenant that owns nothing", "regent tenants delete search", func(args []string) error {
		result, err := deleteWithConfirmation(c, "Delete the tenant "+args[0]+"?",
			func(t *model.Tenant) uint64 { return t.Revision },
			func(o client.WriteOptions) (*client.Result[model.Tenant], error) {
				return c.api.DeleteTenant(c.ctx, args[0], o)
			})
		if err != nil {
			return err
		}
		return printWriteResult(c, "tenant "+args[0], result)
	})
	return newCollectionCommand("tenants", "List tenants with their use of quota, and manage them", "regent tenants\nregent tenants create search quota.instances=20", func() error {
		tenants, err := c.api.Tenants(c.ctx)
		if err != nil {
			return err
		}
		return printList(c, tenants, "There are no tenants.", newTenantTable)
	},
		newTenantsCreateCommand(c),
		newEditCommand("set TENANT FIELD=VALUE ...", "Change a tenant's quota, locations or families", "regent tenants set search quota.cpu=16 'families=[redis, postgres]'", patch.ParseAssignments),
		newEditCommand("unset TENANT FIELD ...", "Lift a tenant's limits", "regent tenants unset search quota.cpu families", patch.ParseRemovals[model.Tenant]),
		setCompletion(c, completeTenants, addYesFlag(c, addDryRunFlag(c, deleteCommand))),
	)
}

func newTenantsCreateCommand(c *commandContext) *cobra.Command {
	return addDryRunFlag(c, newCommand("create TENANT [FIELD=VALUE ...]", "Create a tenant", "regent tenants create search quota.instances=20 quota.memory_mb=16384 'locations=[edge]'",
		func(args []string) error {
			p, err := patch.ParseAssignments(args[1:])
			if err != nil {
				return err
			}
			tenant, err := patch.Apply(&model.Tenant{}, p)
			if err != nil {
				return err
			}
			tenant.Name = args[0]
			result, err := c.api.PutTenant(c.ctx, tenant, client.WriteOptions{DryRun: c.dryRun, CreateOnly: true})
			if model.CodeOf(err) == model.CodeChanged {
				return fmt.Errorf(`tenant %s already exists: change it with "regent tenants set"`, tenant.Name)
			} else if err != nil {
				return err
			}
			return printWriteResult(c, "tenant "+tenant.Name, result)
		}))
}

func editTenant(c *commandContext, name string, p patch.Patch) error {
	return editDocument(c, "tenant "+name, p, func() (*model.Tenant, uint64, error) {
		tenant, err := c.api.Tenant(c.ctx, name)
		if err != nil {
			return nil, 0, err
		}
		return tenant, tenant.Revision, nil
	}, func(tenant *model.Tenant, o client.WriteOptions) (*client.Result[model.Tenant], error) {
		if tenant.Name != name {
			return nil, model.Invalid("name", "a tenant cannot be renamed")
		}
		return c.api.PutTenant(c.ctx, tenant, o)
	})
}

func newTenantTable(tenants []model.Tenant) *output.Table {
	t := output.NewTable("TENANT", "INSTANCES", "CPU", "MEMORY", "DISK", "LOCATIONS", "FAMILIES")
	for _, tenant := range tenants {
		used, quota := cmp.Or(tenant.Used, &model.Claim{}), tenant.Quota
		t.AddRow(tenant.Name,
			formatQuotaUsage(used.Instances, quota.Instances, strconv.Itoa), formatQuotaUsage(used.CPU, quota.CPU, output.FormatCores),
			formatQuotaUsage(used.MemoryMB, quota.MemoryMB, output.FormatMiB), formatQuotaUsage(used.DiskMB, quota.DiskMB, output.FormatMiB),
			cmp.Or(strings.Join(tenant.Locations, ","), "all"), cmp.Or(strings.Join(tenant.Families, ","), "all"))
	}
	return t
}

func formatQuotaUsage[T any](used T, limit *T, format func(T) string) string {
	return strings.TrimSuffix(format(used)+"/"+output.FormatOptional(limit, format), "/")
}
