package kind

import (
	"context"
	"iter"
	"reflect"

	"github.com/regent-cp/regent/api/client"
	"github.com/regent-cp/regent/internal/auth"
	"github.com/regent-cp/regent/internal/registry"
	"github.com/regent-cp/regent/internal/store"
	"github.com/regent-cp/regent/model"
)

// entry implements Kind for documents of type T. Every field is required, and
// is described at the method of Kind that uses it.
type entry[T any] struct {
	name     model.Kind
	scope    Scope
	getRef   func(*T) model.Ref
	validate func(*Validator, *T) (warning string, err error)

	put func(*client.Client, context.Context, *T, client.WriteOptions) (*client.Result[T], error)
	// list returns the documents to export, and clearServerFields removes what Regent filled in.
	list              func(*client.Client, context.Context, model.InstanceFilter) ([]T, error)
	clearServerFields func(*T)

	putInRegistry      func(*registry.Registry, context.Context, auth.Principal, *T, registry.Options) (registry.Result[T], error)
	deleteFromRegistry func(*registry.Registry, context.Context, auth.Principal, model.Ref, registry.Options) (registry.Result[T], error)
	listSources        func(store.View) iter.Seq2[model.Ref, string]
	transferToAPI      func(*store.Txn, model.Ref)
}

func (e *entry[T]) Name() model.Kind      { return e.name }
func (e *entry[T]) Scope() Scope          { return e.scope }
func (e *entry[T]) getType() reflect.Type { return reflect.TypeFor[T]() }

func (e *entry[T]) GetKey(object Object) model.Key {
	return model.Key{Kind: e.name, Ref: e.getRef(object.(*T))}
}

func (e *entry[T]) Validate(v *Validator, object Object) (string, error) {
	return e.validate(v, object.(*T))
}

func (e *entry[T]) Put(ctx context.Context, api *client.Client, object Object, options client.WriteOptions) (PutResult, error) {
	result, err := e.put(api, ctx, object.(*T), options)
	if err != nil {
		return PutResult{}, err
	}
	return PutResult{Action: result.Action, Preview: result.Preview, Saved: result.Document}, nil
}

func (e *entry[T]) Export(ctx context.Context, api *client.Client, filter model.InstanceFilter) ([]Object, error) {
	docs, err := e.list(api, ctx, filter)
	if err != nil {
		return nil, err
	}
	objects := make([]Object, len(docs))
	for i := range docs {
		e.clearServerFields(&docs[i])
		objects[i] = &docs[i]
	}
	return objects, nil
}

func (e *entry[T]) PutInRegistry(ctx context.Context, r *registry.Registry, p auth.Principal, object Object, options registry.Options) (model.Action, error) {
	result, err := e.putInRegistry(r, ctx, p, object.(*T), options)
	return result.Action, err
}

func (e *entry[T]) DeleteFromRegistry(ctx context.Context, r *registry.Registry, p auth.Principal, ref model.Ref, options registry.Options) (model.Action, error) {
	result, err := e.deleteFromRegistry(r, ctx, p, ref, options)
	return result.Action, err
}

func (e *entry[T]) ListSources(v store.View) iter.Seq2[model.Ref, string] { return e.listSources(v) }
func (e *entry[T]) TransferToAPI(tx *store.Txn, ref model.Ref)            { e.transferToAPI(tx, ref) }

// scanSources makes an entry's listSources from a table and a function that
// returns a record's name and source. An empty source omits the record.
func scanSources[R any](records store.Table[R], getSource func(key string, r *R) (model.Ref, string)) func(store.View) iter.Seq2[model.Ref, string] {
	return func(v store.View) iter.Seq2[model.Ref, string] {
		return func(yield func(model.Ref, string) bool) {
			for key, r := range records.Scan(v, "") {
				if ref, source := getSource(key, r); source != "" && !yield(ref, source) {
					return
				}
			}
		}
	}
}

// updateRecord stores a modified copy of the record at key, if there is one.
func updateRecord[R any](tx *store.Txn, records store.Table[R], key string, modify func(*R)) {
	if stored := records.Get(tx, key); stored != nil {
		updated := *stored
		modify(&updated)
		records.Put(tx, key, &updated)
	}
}
