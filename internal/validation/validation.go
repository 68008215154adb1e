// Package validation checks documents against the rules and limits that need
// neither the store nor a family, so the CLI can run it offline.
package validation

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/regent-cp/regent/internal/document"
	"github.com/regent-cp/regent/model"
)

// The limits on what users send. Sizes are in bytes, of compact JSON for documents.
const (
	MaxInstanceSize = 32 << 10
	MaxDocumentSize = 128 << 10
	MaxLabels       = 64
	MaxLabelLength  = 256
	MaxSecrets      = 32
	// MaxSecretsSize limits the total size of an instance's secrets.
	MaxSecretsSize = 16 << 10
	MaxConcurrency = 1024
)

var (
	labelKeyPattern = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._/-]*$`)
	logLevels       = []string{"debug", "info", "warn", "error"}
)

// ValidateRef checks each name in ref. The tenant may be empty.
func ValidateRef(ref model.Ref) error {
	return cmp.Or(
		model.CheckName("tenant", cmp.Or(ref.Tenant, model.DefaultTenant)), model.CheckName("location", ref.Location),
		model.CheckName("family", ref.Family), model.CheckName("name", ref.Name))
}

// ValidateKind fails unless actual is empty or equals expected.
func ValidateKind(actual, expected model.Kind) error {
	if actual != "" && actual != expected {
		return model.Invalid("kind", "%q was sent where %q is expected", actual, expected)
	}
	return nil
}

// ValidateSize fails with CodeTooLarge if the JSON of doc has more than limit bytes.
func ValidateSize[T any](doc T, limit int) error {
	encoded, err := json.Marshal(doc)
	if err != nil {
		return err
	}
	if size := len(encoded); size > limit {
		return model.Errorf(model.CodeTooLarge, "the document has %d bytes, and the limit is %d", size, limit)
	}
	return nil
}

// ValidateInstance makes the checks that need neither the store nor the family.
func ValidateInstance(doc *model.Instance) error {
	if err := cmp.Or(ValidateKind(doc.Kind, model.KindInstance), ValidateRef(doc.Ref()), checkLabels(doc.Labels)); err != nil {
		return err
	}
	if u := doc.Updates; u != "" && u != model.UpdatesAutomatic && u != model.UpdatesManual {
		return model.Invalid("updates", "%q is neither automatic nor manual", u)
	}
	for name, port := range doc.Ports {
		if port < 1 || port > math.MaxUint16 {
			return model.Invalid("ports."+name, "%d is not a port from 1 to 65535", port)
		}
	}
	secretsSize := 0
	for name, input := range doc.Secrets {
		if secretsSize += len(input.Value); secretsSize > MaxSecretsSize {
			return NewSecretsLimitError()
		}
		if input.FromFile != "" {
			return model.Invalid("secrets."+name, "from_file works only in a file: send the value")
		}
		if input.Value == "" {
			return model.Invalid("secrets."+name, "a secret cannot be empty: leave it out to keep or generate it")
		}
	}
	return ValidateSize(doc.InstanceSpec, MaxInstanceSize)
}

func checkLabels(labels map[string]string) error {
	if len(labels) > MaxLabels {
		return model.Invalid("labels", "an instance has at most %d labels, not %d", MaxLabels, len(labels))
	}
	for key, value := range labels {
		switch {
		case len(key) > MaxLabelLength:
			return model.Invalid("labels", "a key has at most %d bytes, not %d", MaxLabelLength, len(key))
		case !labelKeyPattern.MatchString(key):
			return model.Invalid("labels", "%q is not a valid key: use letters and digits, then also . _ / -", key)
		}
		if err := checkSingleLine("labels."+key, value); err != nil {
			return err
		}
	}
	return nil
}

func checkSingleLine(field, text string) error {
	switch {
	case len(text) > MaxLabelLength:
		return model.Invalid(field, "it has %d bytes, and the limit is %d", len(text), MaxLabelLength)
	case strings.ContainsFunc(text, unicode.IsControl):
		return model.Invalid(field, "control characters are not allowed")
	}
	return nil
}

// ValidateTenant makes the checks that need no store.
func ValidateTenant(doc *model.Tenant) error {
	return cmp.Or(
		ValidateKind(doc.Kind, model.KindTenant), model.CheckName("name", doc.Name),
		checkQuotaLimit("instances", doc.Quota.Instances), checkQuotaLimit("cpu", doc.Quota.CPU),
		checkQuotaLimit("memory_mb", doc.Quota.MemoryMB), checkQuotaLimit("disk_mb", doc.Quota.DiskMB),
		checkNames("locations", doc.Locations), checkNames("families", doc.Families),
		ValidateSize(doc, MaxDocumentSize))
}

func checkQuotaLimit[N int | int64 | float64](field string, limit *N) error {
	if limit != nil && (*limit < 0 || math.IsNaN(float64(*limit)) || math.IsInf(float64(*limit), 0)) {
		return model.Invalid("quota."+field, "%v is not a limit: use 0 or more, or leave it out for none", *limit)
	}
	return nil
}

func checkNames(field string, names []string) error {
	for i, name := range names {
		if err := model.CheckName(fmt.Sprintf("%s[%d]", field, i), name); err != nil {
			return err
		}
	}
	return nil
}

// ValidateSettings makes the checks that need no store.
func ValidateSettings(doc *model.Settings) error {
	backoff := doc.Backoff
	switch {
	case doc.LogLevel != "" && !slices.Contains(logLevels, doc.LogLevel):
		return model.Invalid("log_level", "%q is not a level%s", doc.LogLevel, document.Suggest(doc.LogLevel, logLevels))
	case doc.Concurrency < 0 || doc.Concurrency > MaxConcurrency:
		return model.Invalid("concurrency", "%d is not from 1 to %d", doc.Concurrency, MaxConcurrency)
	case backoff.Min != 0 && backoff.Min < model.Duration(time.Millisecond):
		return model.Invalid("backoff.min", "%s is below 1ms", backoff.Min)
	}
	for _, name := range slices.Sorted(maps.Keys(doc.Locations)) {
		if err := model.CheckName("locations", name); err != nil {
			return err
		}
	}
	return cmp.Or(ValidateKind(doc.Kind, model.KindSettings), ValidateBackoff(backoff), ValidateSize(doc, MaxDocumentSize))
}

// ValidateBackoff checks that min does not exceed max.
func ValidateBackoff(b model.Backoff) error {
	if b.Max != 0 && b.Min > b.Max {
		return model.Invalid("backoff", "min %s is above max %s", b.Min, b.Max)
	}
	return nil
}

// ValidateToken checks the fields of a token that is to be created at now.
func ValidateToken(spec *model.Token, now time.Time) error {
	switch {
	case strings.TrimSpace(spec.Name) == "":
		return model.Invalid("name", "a name is required, to show who made each change")
	case spec.Role != model.RoleAdmin && spec.Role != model.RoleEditor && spec.Role != model.RoleViewer:
		return model.Invalid("role", "%q is not admin, editor or viewer", spec.Role)
	case !spec.Expires.IsZero() && !spec.Expires.After(now):
		return model.Invalid("expires", "%s is in the past", spec.Expires.Format(time.RFC3339))
	}
	return checkSingleLine("name", spec.Name)
}
