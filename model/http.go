package model

import (
	"net/http"
	"strings"
	"time"
)

// ActionHeader is the response header that holds the Action of a write.
const ActionHeader = "Regent-Action"

// MaxPage is the maximum number of items in one page of a list.
const MaxPage = 10_000

// List is one page of a listing.
type List[T any] struct {
	Items []T `json:"items"`
	// Next is the "after" parameter for the next page, or empty on the last page.
	Next string `json:"next"`
}

// Identity describes the authenticated caller.
type Identity struct {
	Name    string    `json:"name"`
	Role    Role      `json:"role"`
	Tenant  string    `json:"tenant,omitempty"`
	Expires time.Time `json:"expires,omitzero"`
}

// InstanceFilter selects instances. An empty field matches every instance.
type InstanceFilter struct {
	Tenant   string
	Location string
	Family   string
	Name     string
	State    State
	// Labels must all match. Each is "key=value", or "key" for any value.
	Labels []string
}

// MatchesRef reports whether ref matches the filter's Tenant, Location, Family and Name.
func (f *InstanceFilter) MatchesRef(ref Ref) bool {
	return (f.Tenant == "" || f.Tenant == ref.Tenant) &&
		(f.Location == "" || f.Location == ref.Location) &&
		(f.Family == "" || f.Family == ref.Family) &&
		(f.Name == "" || f.Name == ref.Name)
}

// MatchesLabels reports whether labels matches every selector in f.Labels.
func (f *InstanceFilter) MatchesLabels(labels map[string]string) bool {
	for _, label := range f.Labels {
		key, expected, hasValue := strings.Cut(label, "=")
		if actual, ok := labels[key]; !ok || hasValue && actual != expected {
			return false
		}
	}
	return true
}

// WatchType is the type of a WatchEvent.
type WatchType string

// A watch sends every matching instance as changed, then synced, then each change.
const (
	WatchChanged WatchType = "changed" // Instance is the whole document.
	WatchGone    WatchType = "gone"    // It was deleted or stopped matching. Instance has only its names.
	WatchSynced  WatchType = "synced"  // The listing is complete.
)

// WatchEvent is one message of a watch.
type WatchEvent struct {
	Type     WatchType `json:"type"`
	Instance *Instance `json:"instance,omitempty"`
}

// Gone returns the WatchGone event for an instance.
func Gone(r Ref) WatchEvent {
	return WatchEvent{Type: WatchGone, Instance: &Instance{Tenant: r.Tenant, Location: r.Location, Family: r.Family, Name: r.Name}}
}

// Problem is an error response in the format of RFC 9457.
type Problem struct {
	Title  string `json:"title"`
	Status int    `json:"status"`
	// Detail is the whole message, including the field errors in Errors.
	Detail string       `json:"detail"`
	Code   Code         `json:"code,omitempty"`
	Errors []FieldError `json:"errors,omitempty"`
}

var httpStatusByCode = map[Code]int{
	CodeMalformed:    http.StatusBadRequest,
	CodeUnauthorized: http.StatusUnauthorized,
	CodeForbidden:    http.StatusForbidden,
	CodeNotFound:     http.StatusNotFound,
	CodeConflict:     http.StatusConflict,
	CodeChanged:      http.StatusPreconditionFailed,
	CodeTooLarge:     http.StatusRequestEntityTooLarge,
	CodeInvalid:      http.StatusUnprocessableEntity,
	CodeBusy:         http.StatusTooManyRequests,
	CodeUnavailable:  http.StatusServiceUnavailable,
}

// Status returns the code's HTTP status.
func (c Code) Status() int {
	if status, ok := httpStatusByCode[c]; ok {
		return status
	}
	return http.StatusInternalServerError
}

// CodeFor returns the code of an HTTP status, or "" if it has none.
func CodeFor(status int) Code {
	for code, s := range httpStatusByCode {
		if s == status {
			return code
		}
	}
	return ""
}

// Err returns the Error that the Problem was encoded from.
func (p *Problem) Err() *Error {
	e := &Error{Code: p.Code, Message: p.Detail, Fields: p.Errors}
	if fieldMessages := (&Error{Fields: p.Errors}).Error(); fieldMessages != "" {
		e.Message = strings.TrimSuffix(strings.TrimSuffix(p.Detail, fieldMessages), ": ")
	}
	return e
}
