package record

import (
	"slices"

	"github.com/regent-cp/regent/model"
)

// entryOverhead approximates the JSON around one map entry or text part.
const entryOverhead = 16

// EstimateSize approximates the encoded size of the instance, which may be nil, without encoding it.
func (i *Instance) EstimateSize() (size int) {
	if i == nil {
		return 0
	}
	for _, options := range [...]map[string]model.Value{i.Spec.Options, i.ImmutableOptions} {
		for name, value := range options {
			size += len(name) + len(value)
		}
	}
	for key, value := range i.Spec.Labels {
		size += len(key) + estimateStringSize(value) + entryOverhead
	}
	for _, secret := range i.PreviousSecrets {
		size += len(secret.Sealed)
	}
	return size + sumSecretSizes(i.Secrets)
}

// EstimateSize approximates the encoded size of the plan without encoding it.
func (p *Plan) EstimateSize() (size int) {
	addText := func(text model.Text) {
		for _, part := range text {
			size += estimateStringSize(part.Literal) + len(part.Name) + entryOverhead
		}
	}
	for _, revision := range p.ListRevisions() {
		w := revision.Workload
		for _, argument := range slices.Concat(w.Command, w.Setup) {
			addText(argument)
		}
		for _, texts := range [...]map[string]model.Text{w.Env, w.Files, w.Outputs} {
			for name, text := range texts {
				size += len(name) + entryOverhead
				addText(text)
			}
		}
		size += sumSecretSizes(revision.Secrets)
	}
	return size
}

func sumSecretSizes(secrets map[string]Secret) (size int) {
	for _, secret := range secrets {
		size += len(secret.Sealed)
	}
	return size
}

// estimateStringSize counts the six bytes that JSON takes for a control character or an HTML delimiter.
func estimateStringSize(s string) int {
	size := len(s)
	for i := range len(s) {
		if c := s[i]; c < ' ' || c == '<' || c == '>' || c == '&' {
			size += 5
		}
	}
	return size
}
