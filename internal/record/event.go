package record

import (
	"github.com/regent-cp/regent/internal/store"
	"github.com/regent-cp/regent/model"
)

// Events holds an instance's last MaxEvents events, by EventKey.
const Events store.UncachedTable[Event] = "events/"

// MaxEvents is how many events an instance keeps.
const MaxEvents = 50

// EventKey is the key of an instance's nth event. Keys are reused in a ring.
func EventKey(id string, n uint64) string { return RevisionKey(id, n%MaxEvents) }

// Event is a stored model.Event.
type Event struct {
	model.Event
	// Output is the masked replica output that belongs to Message. Format 2.
	Output string `json:"output,omitempty"`
}

// ToFormat returns the event as it is stored in a store format.
func (e Event) ToFormat(format int) Event {
	if format < 2 {
		return Event{Event: e.ToDocument(true)}
	}
	return e
}

// ToDocument returns the event as the API serves it, with or without replica output.
func (e Event) ToDocument(withOutput bool) model.Event {
	e.Message = NewReason("", e.Message, e.Output).Format(withOutput)
	return e.Event
}
