package registry

import (
	"bytes"
	"encoding/json"
	"maps"

	"github.com/regent-cp/regent/internal/document"
	"github.com/regent-cp/regent/internal/record"
	"github.com/regent-cp/regent/internal/validation"
	"github.com/regent-cp/regent/model"
)

// maxPatchSize is enough to remove every field of an instance, and to set as many others and all secrets.
const maxPatchSize = 8 * validation.MaxInstanceSize

// mergePatch is a JSON merge patch of an instance, as in RFC 7386.
type mergePatch struct {
	data model.Value
	// removedSecrets has a nil value for each secret that the patch sets to null.
	removedSecrets map[string]*string
}

// parsePatch decodes body, and makes the checks that do not depend on the instance.
func parsePatch(body []byte) (*mergePatch, error) {
	var data model.Value
	if err := document.DecodeRequest(body, &data); err != nil {
		return nil, err
	}
	if data[0] != '{' {
		return nil, model.Errorf(model.CodeMalformed, "a merge patch must be an object")
	}
	fields, _ := decodeFields(data)
	// The status is ignored, and that of an instance with many replicas is large.
	if size := len(data) - len(fields["status"]); size > maxPatchSize {
		return nil, model.Errorf(model.CodeTooLarge, "the merge patch has %d bytes, and the limit is %d", size, maxPatchSize)
	}
	delete(fields, "status")
	patch := &mergePatch{data: record.EncodeJSON(fields), removedSecrets: map[string]*string{}}
	// A merge drops nulls, so it would hide both a misspelt field and a removed secret.
	secrets, _ := decodeFields(fields["secrets"])
	for name, value := range secrets {
		if record.IsNull(value) {
			patch.removedSecrets[name] = nil
		}
	}
	if len(patch.removedSecrets) > 2*validation.MaxSecrets {
		return nil, validation.NewSecretsLimitError()
	}
	maps.DeleteFunc(fields, func(_ string, value model.Value) bool { return !record.IsNull(value) })
	return patch, document.Decode("", record.EncodeJSON(fields), new(model.Instance))
}

// apply returns the patched and checked doc, in time linear in the sizes of both.
func (p *mergePatch) apply(doc model.Instance) (*model.Instance, error) {
	merged := new(model.Instance)
	if err := document.Decode("", record.EncodeJSON(mergeValues(decodeTree(record.EncodeJSON(doc)), decodeTree(p.data))), merged); err != nil {
		return nil, err
	}
	return merged, validation.ValidateInstance(merged)
}

// decodeTree preserves the text of numbers.
func decodeTree(data model.Value) (tree any) {
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	_ = decoder.Decode(&tree) // data is the result of record.EncodeJSON.
	return tree
}

// mergeValues applies patch to target, which it modifies.
func mergeValues(target, patch any) any {
	changes, isObject := patch.(map[string]any)
	if !isObject {
		return patch
	}
	members, isObject := target.(map[string]any)
	if !isObject {
		members = make(map[string]any, len(changes))
	}
	for name, value := range changes {
		if value == nil {
			delete(members, name)
		} else {
			members[name] = mergeValues(members[name], value)
		}
	}
	return members
}
