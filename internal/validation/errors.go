package validation

import (
	"errors"
	"strings"

	"github.com/regent-cp/regent/model"
)

// WithSubject prefixes the message of a *model.Error with the document that it concerns. It returns
// any other error unchanged, and those of CodeUnavailable and CodeBusy, which concern no document.
func WithSubject(subject string, err error) error {
	apiErr, ok := errors.AsType[*model.Error](err)
	if !ok || apiErr.Code == model.CodeUnavailable || apiErr.Code == model.CodeBusy {
		return err
	}
	prefixed := *apiErr
	prefixed.Message = strings.TrimSuffix(subject+": "+apiErr.Message, ": ")
	return &prefixed
}

// NewSecretsLimitError returns the error for secrets past MaxSecrets or MaxSecretsSize.
func NewSecretsLimitError() error {
	return model.Errorf(model.CodeTooLarge, "an instance has at most %d secrets, of %d bytes in all", MaxSecrets, MaxSecretsSize)
}

// NewVolumePurgingError returns the error for an instance that needs a volume whose purge has not finished.
func NewVolumePurgingError(volume string) error {
	return model.Errorf(model.CodeConflict, "its volume %s is being destroyed: try again when the purge has finished", volume)
}
