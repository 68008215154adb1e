// Package document decodes YAML or JSON into typed values, and encodes them as
// YAML. It is strict, follows json tags, and preserves the text of every scalar.
//
// A decoding error is a *model.Error that names the file, the line and the field.
package document

import (
	"fmt"
	"reflect"

	"go.yaml.in/yaml/v4"

	"github.com/regent-cp/regent/model"
)

// MaxSize is the size in bytes of the largest input.
const MaxSize = 16 << 20

// ErrEmpty is wrapped by Decode's error if the input holds no document.
var ErrEmpty = model.Errorf(model.CodeMalformed, "the document is empty")

// Document is one of the documents in an input.
type Document struct {
	Kind model.Kind
	Line int
	// Object is a pointer to the type that DecodeAll was given for Kind.
	Object any
}

// Decode decodes the single document in data into the pointer target. A field that
// is omitted or null keeps its value. Errors start with name, which may be empty.
func Decode(name string, data []byte, target any) error {
	return newDecoder(name, data, fileLimits).decodeSingle(data, target)
}

// DecodeRequest is Decode for a request body. Its lower limits bound the memory and CPU time of the call.
func DecodeRequest(data []byte, target any) error {
	return newDecoder("", data, requestLimits).decodeSingle(data, target)
}

func (d *decoder) decodeSingle(data []byte, target any) error {
	var only *yaml.Node
	for root, err := range d.parse(data) {
		if err != nil {
			return err
		}
		if only != nil {
			return d.newMalformedError(root.Line, "a second document starts here, and only one is expected")
		}
		only = root
	}
	switch {
	case only != nil:
		return d.decode(only, reflect.ValueOf(target).Elem())
	case d.name != "":
		return fmt.Errorf("%s: %w", d.name, ErrEmpty)
	}
	return ErrEmpty
}

// DecodeAll decodes each non-empty document in data into the type that types has for
// its kind field. A top-level list is a sequence of documents, so that JSON can hold several.
func DecodeAll(name string, data []byte, types map[model.Kind]reflect.Type) ([]Document, error) {
	d := newDecoder(name, data, fileLimits)
	var docs []Document
	for root, err := range d.parse(data) {
		if err != nil {
			return nil, err
		}
		roots := []*yaml.Node{root}
		if root.Kind == yaml.SequenceNode {
			roots = root.Content
		}
		for _, root := range roots {
			doc, err := d.decodeDocument(root, types)
			if err != nil {
				return nil, err
			}
			docs = append(docs, doc)
		}
	}
	return docs, nil
}

func (d *decoder) decodeDocument(root *yaml.Node, types map[model.Kind]reflect.Type) (Document, error) {
	doc := Document{Line: root.Line}
	root, err := d.resolveNode(root)
	if err != nil {
		return doc, err
	}
	pairs, err := d.getPairs(root)
	if err != nil {
		return doc, err
	}
	for i := 0; i < len(pairs); i += 2 {
		if pairs[i].Value == "kind" {
			err = d.decodeChild("kind", pairs[i+1], reflect.ValueOf(&doc.Kind).Elem())
		}
	}
	if err != nil {
		return doc, err
	}
	objectType, isKnown := types[doc.Kind]
	if !isKnown {
		var names []string
		for name := range types {
			names = append(names, string(name))
		}
		d.path = append(d.path, "kind")
		return doc, d.newInvalidError(root, "missing or unknown%s", Suggest(string(doc.Kind), names))
	}
	object := reflect.New(objectType)
	doc.Object = object.Interface()
	return doc, d.decode(root, object.Elem())
}
