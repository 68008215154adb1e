package instance

import (
	"slices"
	"strings"

	"github.com/regent-cp/regent/agent/location"
	"github.com/regent-cp/regent/internal/driver"
	"github.com/regent-cp/regent/internal/record"
	"github.com/regent-cp/regent/internal/secret"
)

// maskOutput masks the instance's secrets in its replicas' output, before that
// can be stored. It drops output that may contain a secret which cannot be
// decrypted, or which the store has lost in a restore.
func (r *reconciliation) maskOutput(observed location.TimedObservation) location.TimedObservation {
	if !slices.ContainsFunc(observed.Replicas, func(replica driver.Replica) bool { return replica.Output != "" }) {
		return observed
	}
	values, err := r.cfg.Keys.ListValuesToMask(r.state, r.records.inst)
	areSecretsKnown := err == nil && observed.Serial <= record.ValueOrZero(r.records.plan).Serial

	masker := secret.NewMasker(values)
	masked := *observed.Observation
	masked.Replicas = slices.Clone(masked.Replicas)
	for i := range masked.Replicas {
		if replica := &masked.Replicas[i]; areSecretsKnown {
			replica.Output = strings.ToValidUTF8(masker.Mask(replica.Output), "\uFFFD")
		} else {
			replica.Output = ""
		}
	}
	observed.Observation = &masked
	return observed
}
