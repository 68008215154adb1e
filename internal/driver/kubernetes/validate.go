package kubernetes

import (
	"cmp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/regent-cp/regent/internal/driver"
	"github.com/regent-cp/regent/model"
)

// defaultUser runs a workload that names none.
const defaultUser = "10001"

// ValidateWorkload implements driver.Driver.
func (d *Driver) ValidateWorkload(w, previous *model.Workload) error {
	if w.Image == "" {
		return model.Invalid("workload.image", "Kubernetes runs only containers, and the family names no image")
	}
	if _, _, err := resolveUser(w.User); err != nil {
		return err
	}
	for name := range w.Env {
		if strings.HasPrefix(name, reservedEnvPrefix) {
			return model.Invalid("workload.env."+name, "names that start with %s are reserved on Kubernetes", reservedEnvPrefix)
		}
	}
	if w.Check != nil && slices.ContainsFunc(w.Check.Command, usesReplica) {
		return model.Invalid("workload.check.command", "Kubernetes cannot put ${replica} in a check: pass it in env, and read it with a shell")
	}
	size := 0
	for _, content := range buildSecretData(driver.Deployment{Workload: w}) {
		size += len(content)
	}
	if size > corev1.MaxSecretSize {
		return model.Invalid("workload.files", "the files take %d bytes, and a Kubernetes Secret holds %d", size, corev1.MaxSecretSize)
	}
	if err := validatePorts(w); err != nil {
		return err
	}
	return d.validateVolumes(w, previous)
}

func validatePorts(w *model.Workload) error {
	taken := map[int]string{}
	for _, name := range sortedKeys(w.Ports) {
		number := portNumber(w.Ports[name])
		if number == 0 {
			return model.Invalid("workload.ports."+name, "a port needs a number on Kubernetes")
		}
		if other, ok := taken[number]; ok {
			return model.Invalid("ports."+name, "%s has the number %d too", other, number)
		}
		taken[number] = name
	}
	return nil
}

func (d *Driver) validateVolumes(w, previous *model.Workload) error {
	for _, name := range sortedKeys(w.Volumes) {
		field, volume := "workload.volumes."+name, w.Volumes[name]
		if volume.Class == model.VolumeShared && d.config.StorageClasses.Shared == "" {
			return model.Invalid(field, "this location has no shared storage: an admin can set its storage_classes.shared")
		}
		if previous == nil {
			continue
		}
		switch before, existed := previous.Volumes[name]; {
		case !existed && volume.Class == model.VolumeLocal:
			return model.Invalid(field, "Kubernetes cannot add a local volume to a StatefulSet: delete the instance, which keeps its data, and create it again")
		case !existed:
		case before.Class != volume.Class:
			return model.Invalid(field, "a %s volume cannot become %s", before.Class, volume.Class)
		case volume.SizeMB < before.SizeMB:
			return model.Invalid(field, "a volume cannot shrink from %d MiB", before.SizeMB)
		case volume.SizeMB > before.SizeMB && !d.config.ExpandVolumes:
			return model.Invalid(field, "volumes cannot grow in this location: an admin can set expand_volumes if its storage classes allow that")
		}
	}
	return nil
}

// resolveUser returns the uid and gid of a workload's user, and rejects root.
func resolveUser(user string) (uid, gid int64, err error) {
	u, g, err := driver.ParseUser(cmp.Or(user, defaultUser))
	if err == nil && u == 0 {
		err = model.Invalid("workload.user", "on Kubernetes a workload cannot run as root")
	}
	return int64(u), int64(g), err
}
