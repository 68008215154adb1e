package secret

import (
	"fmt"
	"maps"
	"slices"

	"github.com/regent-cp/regent/internal/record"
	"github.com/regent-cp/regent/internal/store"
)

// OpenAll decrypts secrets by name. A later layer overrides an earlier one.
func (k *Keyring) OpenAll(v store.View, layers ...map[string]record.Secret) (map[string]string, error) {
	values := map[string]string{}
	for _, secrets := range layers {
		for name, sealed := range secrets {
			value, err := k.Open(v, sealed)
			if err != nil {
				return nil, fmt.Errorf("decrypt secret %s: %w", name, err)
			}
			values[name] = value
		}
	}
	return values, nil
}

// ListValuesToMask decrypts every secret that an instance's output may contain:
// the latest, those that its plan runs, and those that were rotated away.
func (k *Keyring) ListValuesToMask(v store.View, inst *record.Instance) ([]string, error) {
	sealed := slices.AppendSeq(slices.Clone(inst.PreviousSecrets), maps.Values(inst.Secrets))
	for _, revision := range record.Plans.Get(v, inst.Key()).ListRevisions() {
		sealed = slices.AppendSeq(sealed, maps.Values(revision.Secrets))
	}
	values := make([]string, len(sealed))
	for i, s := range sealed {
		var err error
		if values[i], err = k.Open(v, s); err != nil {
			return nil, err
		}
	}
	slices.Sort(values)
	return slices.Compact(values), nil
}
