package source

import (
	"go.uber.org/zap"

	"github.com/regent-cp/regent/internal/auth"
	"github.com/regent-cp/regent/model"
)

// logAudit records a change or a failure, with the same fields as the API's audit log.
func (l *syncLoop) logAudit(operation string, key model.Key, path string, action model.Action, err error) {
	result, reason := string(action), zap.Skip()
	switch code := model.CodeOf(err); {
	case err == nil:
	case code == "" || code == model.CodeUnavailable:
		result, reason = "unknown", zap.String("reason", truncateError(err))
	default:
		result, reason = "refused", zap.String("reason", truncateError(err))
	}
	l.cfg.Audit.Info("manifest change", zap.String("who", auth.ManifestPrincipal.Name), zap.String("role", string(auth.ManifestPrincipal.Role)),
		zap.String("operation", operation), zap.Stringer("subject", key), zap.String("from", path), zap.String("result", result), reason)
}

// isResultChanged reports whether a write changed a document, or failed differently from the previous attempt.
func isResultChanged(action model.Action, err, previousErr error) bool {
	if err == nil {
		return action != model.ActionNone
	}
	return previousErr == nil || previousErr.Error() != err.Error()
}
