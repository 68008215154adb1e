package watch

import (
	"encoding/json"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/regent-cp/regent/internal/record"
	"github.com/regent-cp/regent/internal/registry"
	"github.com/regent-cp/regent/internal/store"
	"github.com/regent-cp/regent/model"
)

const (
	maxCacheEntries    = 2 * model.MaxPage
	maxCacheEntryBytes = 4 << 10
)

// EncodingCache holds the JSON of recently served instances, so that reads, lists
// and any number of watchers encode each change once (BenchmarkReads in package api).
type EncodingCache struct {
	entriesByID *lru.Cache[string, *cacheEntry]
}

// cacheEntry is an instance's document with replica output, and the records that it was
// encoded from. The store never modifies a record, so equal pointers imply equal JSON.
type cacheEntry struct {
	sources documentSources
	json    []byte
}

type documentSources struct {
	instance   *record.Instance
	status     *record.Status
	suspension *record.Suspension
	location   *record.Location
}

// NewEncodingCache returns an empty cache.
func NewEncodingCache() *EncodingCache {
	entries, _ := lru.New[string, *cacheEntry](maxCacheEntries) // It fails only for a size below 1.
	return &EncodingCache{entriesByID: entries}
}

// Encode returns the document of inst, whose key in v is key, as one line of JSON that the
// caller must not modify. With withOutput, the reasons in its status end with replica output.
func (c *EncodingCache) Encode(v store.View, key string, inst *record.Instance, withOutput bool) ([]byte, error) {
	sources := documentSources{inst, record.Statuses.Get(v, key), record.Suspensions.Get(v, key), record.Locations.Get(v, inst.Location)}
	return c.getOrEncode(v, sources, withOutput)
}

func (c *EncodingCache) getOrEncode(v store.View, sources documentSources, withOutput bool) ([]byte, error) {
	inst := sources.instance
	isCacheable := withOutput || sources.status == nil || !sources.status.HasOutput()
	if entry, ok := c.entriesByID.Peek(inst.ID); ok && isCacheable && entry.sources == sources {
		return entry.json, nil
	}
	data, err := json.Marshal(registry.NewInstanceDocument(v, inst, withOutput))
	if err != nil {
		return nil, err
	}
	if data = append(data, '\n'); isCacheable && len(data) <= maxCacheEntryBytes {
		c.entriesByID.Add(inst.ID, &cacheEntry{sources: sources, json: data})
	}
	return data, nil
}

// ListEncoder encodes the instances of one view in ascending key order. It omits two of the three
// look-ups of EncodingCache.Encode for most of them (BenchmarkReads/list in package api).
type ListEncoder struct {
	cache      *EncodingCache
	view       store.View
	withOutput bool

	// location is the record of locationName, which adjacent keys share.
	locationName string
	location     *record.Location
	// No key after the previous one and before nextSuspensionKey has a record.Suspension.
	nextSuspensionKey string
}

// maxKey sorts after every instance key, since those are ASCII.
const maxKey = "\xff"

// NewListEncoder returns an encoder for one scan of v.
func (c *EncodingCache) NewListEncoder(v store.View, withOutput bool) *ListEncoder {
	return &ListEncoder{cache: c, view: v, withOutput: withOutput}
}

// Encode is EncodingCache.Encode for a key above that of the previous call.
func (e *ListEncoder) Encode(key string, inst *record.Instance) ([]byte, error) {
	if inst.Location != e.locationName {
		e.locationName, e.location = inst.Location, record.Locations.Get(e.view, inst.Location)
	}
	sources := documentSources{instance: inst, status: record.Statuses.Get(e.view, key), location: e.location}
	if key >= e.nextSuspensionKey {
		sources.suspension, e.nextSuspensionKey = record.Suspensions.Get(e.view, key), findNextSuspensionKey(e.view, key)
	}
	return e.cache.getOrEncode(e.view, sources, e.withOutput)
}

// findNextSuspensionKey returns the lowest key above after that has a record.Suspension, or maxKey.
func findNextSuspensionKey(v store.View, after string) string {
	for key := range record.Suspensions.ScanAfter(v, "", after) {
		return key
	}
	return maxKey
}
