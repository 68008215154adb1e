// Package validation checks workloads against the limits of a host. It does no
// I/O and builds on every platform, so the client of a remote host can use it.
package validation

import (
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/regent-cp/regent/model"
)

const (
	// MinPort is the lowest port that needs no privilege.
	MinPort = 1024
	// MaxPort is the highest TCP port.
	MaxPort = math.MaxUint16
	// maxReplicas limits one deployment, whose state is written as one file.
	maxReplicas = 1000
	// maxFileNameLength limits the name of a workload's file or volume, in bytes.
	maxFileNameLength = 128
)

// ValidateWorkload returns an error if no host can run w, or update previous to w. previous may be nil.
func ValidateWorkload(w, previous *model.Workload) error {
	if len(w.Command) == 0 {
		return model.Invalid("workload.command", "a host needs a command")
	}
	if w.Replicas < 0 || w.Replicas > maxReplicas {
		return model.Invalid("workload.replicas", "a host runs from 0 to %d replicas of an instance, not %d", maxReplicas, w.Replicas)
	}
	for _, validate := range []func(*model.Workload) error{validateNames, validateTexts, validatePinnedPorts} {
		if err := validate(w); err != nil {
			return err
		}
	}
	if previous == nil {
		return nil
	}
	for name, v := range w.Volumes {
		if old, ok := previous.Volumes[name]; ok && old.Class != v.Class {
			return NewClassChangeError(name, old.Class)
		}
	}
	return nil
}

// NewClassChangeError returns the error for an update that changes a volume's class.
func NewClassChangeError(volumeName string, current model.VolumeClass) error {
	return model.Invalid("workload.volumes."+volumeName, "the volume is %s, and its class cannot change; use another name", current)
}

func validateNames(w *model.Workload) error {
	for name := range w.Files {
		if !isFileName(name) {
			return model.Invalid("workload.files", "%q is not a valid file name", name)
		}
	}
	for name := range w.Volumes {
		if !isFileName(name) {
			return model.Invalid("workload.volumes", "%q is not a valid directory name", name)
		}
	}
	for name := range w.Env {
		if name == "" || strings.ContainsAny(name, "=\x00") {
			return model.Invalid("workload.env", "%q is not a valid environment variable name", name)
		}
	}
	return nil
}

// isFileName reports whether name is a single path element.
func isFileName(name string) bool {
	return name != "" && name != "." && name != ".." && len(name) <= maxFileNameLength && !strings.ContainsAny(name, "/\x00")
}

func validateTexts(w *model.Workload) error {
	args := slices.Concat(w.Command, w.Setup)
	if w.Check != nil {
		args = append(args, w.Check.Command...)
	}
	for _, part := range slices.Concat(args...) {
		if part.Ref == model.RefSecret {
			return model.Invalid("workload", "secret %s is in an argument list, which every user of a host can read", part.Name)
		}
	}
	for _, part := range slices.Concat(slices.AppendSeq(args, maps.Values(w.Env))...) {
		if strings.Contains(part.Literal, "\x00") {
			return model.Invalid("workload", "an argument or environment variable contains a NUL character")
		}
	}
	return nil
}

// validatePinnedPorts checks the port range of each pinned port. Replicas share
// one address, so replica i listens on the pinned port plus i.
func validatePinnedPorts(w *model.Workload) error {
	maxIndex := max(w.Replicas, 1) - 1
	pinned := map[string]int{}
	for _, name := range slices.Sorted(maps.Keys(w.Ports)) {
		port := w.Ports[name].Pinned
		if port == 0 {
			continue
		}
		if port < MinPort || port > MaxPort-maxIndex {
			return model.Invalid("ports."+name, "the replicas need ports %d-%d, and a host has ports %d-%d", port, port+maxIndex, MinPort, MaxPort)
		}
		for otherName, other := range pinned {
			if port <= other+maxIndex && other <= port+maxIndex {
				return model.Invalid("ports."+name, "its replicas need ports %d-%d, and those of %s need %d-%d", port, port+maxIndex, otherName, other, other+maxIndex)
			}
		}
		pinned[name] = port
	}
	return nil
}
