package model

import (
	"errors"
	"fmt"
	"strings"
)

// Code classifies a failed request. The API maps each to one HTTP status.
type Code string

// The error codes.
const (
	CodeMalformed    Code = "malformed"    // 400
	CodeUnauthorized Code = "unauthorized" // 401
	CodeForbidden    Code = "forbidden"    // 403
	CodeNotFound     Code = "not_found"    // 404
	CodeConflict     Code = "conflict"     // 409
	CodeChanged      Code = "changed"      // 412
	CodeTooLarge     Code = "too_large"    // 413
	CodeInvalid      Code = "invalid"      // 422
	CodeBusy         Code = "busy"         // 429
	CodeUnavailable  Code = "unavailable"  // 503
)

// Error is an error with a Code, whose text is safe to show to the user.
type Error struct {
	Code    Code
	Message string
	Fields  []FieldError
}

// FieldError is an error in one field, which is named by its dotted path.
type FieldError struct {
	Field   string `json:"field"`
	Message string `json:"message"`
}

func (e *Error) Error() string {
	fieldMessages := make([]string, len(e.Fields))
	for i, f := range e.Fields {
		fieldMessages[i] = strings.TrimPrefix(f.Field+": "+f.Message, ": ")
	}
	if e.Message != "" && len(fieldMessages) > 0 {
		return e.Message + ": " + strings.Join(fieldMessages, "; ")
	}
	return e.Message + strings.Join(fieldMessages, "; ")
}

// Errorf returns an Error that concerns no single field.
func Errorf(code Code, format string, args ...any) *Error {
	return &Error{Code: code, Message: fmt.Sprintf(format, args...)}
}

// Invalid returns an Error with CodeInvalid for one field's value.
func Invalid(field, format string, args ...any) *Error {
	return &Error{Code: CodeInvalid, Fields: []FieldError{{Field: field, Message: fmt.Sprintf(format, args...)}}}
}

// CodeOf returns the code of the Error that err wraps, or "" if there is none.
func CodeOf(err error) Code {
	if e, ok := errors.AsType[*Error](err); ok {
		return e.Code
	}
	return ""
}
