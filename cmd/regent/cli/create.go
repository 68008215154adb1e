package cli

import (
	"encoding/json"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/regent-cp/regent/api/client"
	"github.com/regent-cp/regent/model"
)

func newCreateCommand(c *commandContext) *cobra.Command {
	var spec specFlags
	var stopped bool
	cmd := newCommand("create LOCATION/FAMILY/NAME [OPTION=VALUE ...]", "Create an instance, and wait until it runs",
		`regent create local/hello/web
regent create edge/redis/cache memory_mb=256 --label team=search --port redis=6379`,
		func(args []string) error {
			ref, err := c.resolver.ResolveNewInstance(c.ctx, args[0])
			if err != nil {
				return err
			}
			p, err := buildSpecPatch(c, ref.Family, args[1:], &spec)
			if err != nil {
				return err
			}
			inst := &model.Instance{Location: ref.Location, Family: ref.Family, Name: ref.Name}
			if stopped {
				inst.Active = new(false)
			}
			data, _ := json.Marshal(p) // A patch holds only JSON.
			if err := json.Unmarshal(data, inst); err != nil {
				return err
			}
			err = writeInstance(c, func(o client.WriteOptions) (*client.InstanceResult, error) {
				o.CreateOnly = true
				return c.api.PutInstance(c.ctx, inst, o)
			})
			if model.CodeOf(err) == model.CodeChanged {
				return fmt.Errorf(`instance %s already exists: change it with "regent set"`, ref)
			}
			return err
		})
	cmd.Long = `Create an instance, wait until it runs, and print how to reach it.

The location may be left out if there is only one. "regent families show FAMILY"
lists the options. Write a list as [a, b], and one key of a map as OPTION.KEY=VALUE.`
	cmd.ValidArgsFunction = newCompletionFunc(c, completeCreateArguments)
	cmd.Flags().BoolVar(&stopped, "stopped", false, "create it without starting it")
	spec.addTo(cmd)
	return addWaitFlags(c, cmd)
}
