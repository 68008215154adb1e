// Package remote exposes a host driver over HTTP. Driver is the client that a
// controller uses, and NewHandler returns the handler that `regent host` serves.
//
// Every call is a POST of a JSON request. The response to a watch is one JSON
// message per line, and the response to a log request is the log's bytes.
package remote

import (
	"errors"
	"net/http"

	"github.com/regent-cp/regent/internal/driver"
	"github.com/regent-cp/regent/model"
)

const (
	pathApply       = "/v1/apply"
	pathRemove      = "/v1/remove"
	pathPurge       = "/v1/purge"
	pathWatch       = "/v1/watch"
	pathLogs        = "/v1/logs"
	pathNodes       = "/v1/nodes"
	pathUsage       = "/v1/usage"
	pathVolumeUsage = "/v1/volume-usage"
	// pathPause requires model.CapabilityRemotePause. It has no effect but that of pauseHeader.
	pathPause = "/v1/pause"

	// maxRequestBytes is far above the largest deployment that a store can hold.
	maxRequestBytes = 16 << 20
)

// request holds the arguments of any call. Read-only calls use only the fencing
// token's Cluster. A host rejects an unknown field, so a new field is omitted
// when it is empty, and is set only for a host that reports its capability.
type request struct {
	driver.FencingToken
	Deployment driver.Deployment `json:"deployment,omitzero"`
	Volume     driver.VolumeID   `json:"volume,omitzero"`
	ID         string            `json:"id,omitempty"`
	Replica    int               `json:"replica,omitempty"`
	Tail       int               `json:"tail,omitempty"`
	Follow     bool              `json:"follow,omitempty"`
}

// watchMessage is one line of a watch response. A message with an Error is the last.
type watchMessage struct {
	driver.Event
	Error *errorResponse `json:"error,omitempty"`
}

// errorResponse encodes an error, with the fields that preserve its type for the caller.
type errorResponse struct {
	Message string             `json:"message"`
	Code    model.Code         `json:"code,omitempty"`
	Fields  []model.FieldError `json:"fields,omitempty"`
	Epoch   uint64             `json:"epoch,omitempty"`
	NoLogs  bool               `json:"no_logs,omitempty"`
}

func newErrorResponse(err error) (response *errorResponse, status int) {
	if e, ok := errors.AsType[*driver.FencedError](err); ok {
		return &errorResponse{Message: e.Error(), Epoch: e.Epoch}, http.StatusConflict
	}
	if e, ok := errors.AsType[*model.Error](err); ok {
		return &errorResponse{Message: e.Message, Code: e.Code, Fields: e.Fields}, http.StatusUnprocessableEntity
	}
	if errors.Is(err, driver.ErrNoLogs) {
		return &errorResponse{Message: err.Error(), NoLogs: true}, http.StatusNotFound
	}
	return &errorResponse{Message: err.Error()}, http.StatusInternalServerError
}

func (r *errorResponse) toError() error {
	switch {
	case r.Epoch != 0:
		return &driver.FencedError{Epoch: r.Epoch}
	case r.Code != "":
		return &model.Error{Code: r.Code, Message: r.Message, Fields: r.Fields}
	case r.NoLogs:
		return driver.ErrNoLogs
	}
	return errors.New(r.Message)
}
