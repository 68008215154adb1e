// Package kind is the table of document kinds. Manifests and the CLI decode,
// identify, validate, write, delete and export a document only through it.
//
// To add a kind, declare its name in model/kind.go and its entry in table.go.
package kind

import (
	"context"
	"iter"
	"reflect"
	"slices"

	"github.com/regent-cp/regent/api/client"
	"github.com/regent-cp/regent/internal/auth"
	"github.com/regent-cp/regent/internal/document"
	"github.com/regent-cp/regent/internal/registry"
	"github.com/regent-cp/regent/internal/store"
	"github.com/regent-cp/regent/model"
)

// Scope says whether a kind's documents belong to the installation or to a tenant.
type Scope string

// The scopes.
const (
	ScopeCluster Scope = "cluster"
	ScopeTenant  Scope = "tenant"
)

// Object is a pointer to a kind's type in model, such as *model.Instance.
type Object = any

// Kind is an entry of the table. An Object argument must be of this kind.
type Kind interface {
	Name() model.Kind
	Scope() Scope
	// GetKey returns the key that identifies object, with the default tenant filled in.
	GetKey(object Object) model.Key
	// Validate checks object without a controller. A warning names what it could not check.
	Validate(v *Validator, object Object) (warning string, err error)

	// Put writes object through the API.
	Put(ctx context.Context, api *client.Client, object Object, options client.WriteOptions) (PutResult, error)
	// Export lists documents through the API, without the fields that Regent
	// fills in. Only a kind with ScopeTenant applies filter.
	Export(ctx context.Context, api *client.Client, filter model.InstanceFilter) ([]Object, error)

	// PutInRegistry writes object on the controller, without the API.
	PutInRegistry(ctx context.Context, r *registry.Registry, p auth.Principal, object Object, options registry.Options) (model.Action, error)
	// DeleteFromRegistry deletes a document on the controller. It keeps the data in volumes.
	DeleteFromRegistry(ctx context.Context, r *registry.Registry, p auth.Principal, ref model.Ref, options registry.Options) (model.Action, error)
	// ListSources yields each stored document that is not being deleted, with its source field.
	ListSources(v store.View) iter.Seq2[model.Ref, string]
	// TransferToAPI makes the API the owner of a stored document, if it exists.
	TransferToAPI(tx *store.Txn, ref model.Ref)

	getType() reflect.Type
}

// PutResult is the response to Kind.Put.
type PutResult struct {
	Action model.Action
	// Preview is set for a dry run.
	Preview *model.Preview
	// Saved is the document after the write.
	Saved Object
}

// All returns every kind, each after the kinds that its documents may depend on.
func All() []Kind { return slices.Clone(table) }

// Document is a decoded document and its kind.
type Document struct {
	Kind   Kind
	Object Object
	// Line is where the document starts in its input.
	Line int
}

// Key returns the key that identifies the document.
func (d Document) Key() model.Key { return d.Kind.GetKey(d.Object) }

// DecodeAll decodes the documents in data. A kind that is not in the table is an error. Errors start with name.
func DecodeAll(name string, data []byte) ([]Document, error) {
	decoded, err := document.DecodeAll(name, data, typesByName)
	if err != nil {
		return nil, err
	}
	docs := make([]Document, len(decoded))
	for i, doc := range decoded {
		docs[i] = Document{Kind: kindsByName[doc.Kind], Object: doc.Object, Line: doc.Line}
	}
	return docs, nil
}

var kindsByName, typesByName = indexTable()

func indexTable() (map[model.Kind]Kind, map[model.Kind]reflect.Type) {
	kinds, types := map[model.Kind]Kind{}, map[model.Kind]reflect.Type{}
	for _, k := range table {
		kinds[k.Name()], types[k.Name()] = k, k.getType()
	}
	return kinds, types
}
