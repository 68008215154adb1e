package nomad

import (
	"encoding/json"
	"maps"
	"slices"

	"golang.org/x/text/unicode/norm"

	"github.com/regent-cp/regent/internal/driver"
	"github.com/regent-cp/regent/model"
)

// Nomad's own limits.
const (
	minMemoryMB = 10
	// maxEnvBytes leaves space for references in a 64 KiB line of an env template.
	maxEnvBytes = 60 << 10
)

// nobody is the uid and gid of the exec driver's tasks, and the default in containers.
const nobody = 65534

// ValidateWorkload implements driver.Driver.
func (d *Driver) ValidateWorkload(w, previous *model.Workload) error {
	switch {
	case d.cfg.TaskDriver == Docker && w.Image == "":
		return model.Invalid("workload.image", "this location runs containers, and the family names no image")
	case w.Resources.MemoryMB < minMemoryMB:
		return model.Invalid("workload.resources.memory_mb", "%d is below Nomad's minimum of %d", w.Resources.MemoryMB, minMemoryMB)
	case w.Check != nil && w.Check.Port == "":
		return model.Invalid("workload.check.port", "Nomad cannot run a command as a check: name a port to check instead")
	}
	user, err := d.resolveUser(w)
	if err != nil {
		return err
	}
	// An instance that already runs as root may continue to, since its volumes cannot change their owner.
	if d.cfg.TaskDriver == Docker && *user.uid == 0 && (previous == nil || previous.User != w.User) {
		return model.Invalid("workload.user", "%q has uid 0, which is the node's root: use another uid", w.User)
	}
	if size := len(buildEnvAssignments(sortedKeys(w.Env))); d.cfg.TaskDriver == Exec && size > maxEnvAssignmentBytes {
		return model.Invalid("workload.env", "the names of %d variables need an argument of %d bytes, and the limit is %d: use a file", len(w.Env), size, maxEnvAssignmentBytes)
	}
	if previous != nil && len(previous.Volumes) > 0 && len(w.Volumes) > 0 {
		if previousUser, err := d.resolveUser(previous); err == nil && previousUser.name != user.name {
			return model.Invalid("workload.user", "the volumes belong to %s, and Nomad cannot give them to another user", previousUser.name)
		}
	}
	for _, name := range sortedKeys(w.Volumes) {
		if w.Volumes[name].Class == model.VolumeShared {
			return model.Invalid("workload.volumes."+name, "a Nomad location has no shared storage: use the class local")
		}
	}
	return validateText(w)
}

// validateText rejects what Nomad would not deliver byte for byte.
func validateText(w *model.Workload) error {
	for field, args := range map[string][]model.Text{"command": w.Command, "setup": w.Setup} {
		for _, arg := range args {
			if !norm.NFC.IsNormalString(arg.String()) {
				return model.Invalid("workload."+field, "Nomad would rewrite %+q in Unicode's composed form (NFC): write it so, or pass it in env or a file", arg.String())
			}
		}
	}
	for _, name := range sortedKeys(w.Env) {
		if quoted, _ := json.Marshal(w.Env[name].String()); len(quoted) > maxEnvBytes {
			return model.Invalid("workload.env."+name, "Nomad takes at most %d bytes in a variable, once quoted: use a file", maxEnvBytes)
		}
	}
	return nil
}

// taskUser is the user that a task runs as. The zero value is the Nomad agent's own user.
type taskUser struct {
	name     string
	uid, gid *int
}

func (d *Driver) resolveUser(w *model.Workload) (taskUser, error) {
	switch {
	case d.cfg.TaskDriver == RawExec:
		return taskUser{}, nil
	case d.cfg.TaskDriver == Exec, w.User == "":
		return taskUser{name: "nobody", uid: new(nobody), gid: new(nobody)}, nil
	}
	uid, gid, err := driver.ParseUser(w.User)
	return taskUser{name: w.User, uid: &uid, gid: &gid}, err
}

func sortedKeys[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }
