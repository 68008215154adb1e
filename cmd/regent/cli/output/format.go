package output

import (
	"cmp"
	"encoding/json"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/regent-cp/regent/model"
)

// FirstLine returns text up to its first newline.
func FirstLine(text string) string {
	line, _, _ := strings.Cut(text, "\n")
	return line
}

// FormatCount returns n and the noun, in the plural unless n is 1.
func FormatCount(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return strconv.Itoa(n) + " " + noun
}

// FormatTime returns t in the local time zone, or "" if it is zero.
func FormatTime(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.Local().Format(time.DateTime)
}

// FormatCores rounds a CPU amount to two decimals.
func FormatCores(n float64) string { return strconv.FormatFloat(math.Round(n*100)/100, 'f', -1, 64) }

// FormatBytes uses the largest binary unit that fits.
func FormatBytes(bytes int64) string {
	n, units := float64(bytes), []string{"B", "KiB", "MiB", "GiB", "TiB"}
	for ; n >= 1024 && len(units) > 1; units = units[1:] {
		n /= 1024
	}
	return strings.TrimSuffix(strconv.FormatFloat(n, 'f', 1, 64), ".0") + units[0]
}

// FormatMiB is FormatBytes for a size in MiB.
func FormatMiB(n int64) string { return FormatBytes(n << 20) }

// FormatVolumeSize returns the size of each copy of a volume, which is unknown for that of a deleted orphan.
func FormatVolumeSize(v model.ListedVolume) string {
	if v.SizeMB == 0 {
		return "unknown"
	}
	return FormatMiB(v.SizeMB)
}

// FormatOptional returns "" if v is nil.
func FormatOptional[T any](v *T, format func(T) string) string {
	if v == nil {
		return ""
	}
	return format(*v)
}

// FormatBool returns "yes" or "no".
func FormatBool(b bool) string {
	if b {
		return "yes"
	}
	return "no"
}

// FormatValue returns a non-empty string without its quotes, and any other value as JSON.
func FormatValue(v model.Value) string {
	var text string
	if json.Unmarshal(v, &text) == nil && text != "" {
		return text
	}
	return string(v)
}

// FormatRef returns an instance's name, with its tenant unless that is the default one.
func FormatRef(r model.Ref) string {
	if r.Tenant == "" || r.Tenant == model.DefaultTenant {
		return r.String()
	}
	return r.String() + " of " + r.Tenant
}

// FormatReason returns the first line of the reason, or else of the pending reason.
func FormatReason(status *model.InstanceStatus) string {
	return FirstLine(cmp.Or(status.Reason, status.PendingReason))
}

// FormatReadiness returns the ready and total replica counts, such as "2/3", or "?/3" if the state is unknown.
func FormatReadiness(status *model.InstanceStatus) string {
	if status.State == model.StateUnknown {
		return fmt.Sprintf("?/%d", len(status.Replicas))
	}
	ready := 0
	for _, r := range status.Replicas {
		if r.Ready {
			ready++
		}
	}
	return fmt.Sprintf("%d/%d", ready, len(status.Replicas))
}

// MarkIfStale marks a non-empty observed value as stale if the state is unknown.
func MarkIfStale(status *model.InstanceStatus, value string) string {
	if status.State == model.StateUnknown && value != "" {
		return value + " (stale)"
	}
	return value
}

// FormatRolloutState shows "running" as "rolling", which cannot be mistaken for an instance's state.
func FormatRolloutState(r model.RolloutStatus) string {
	if r.State == model.RolloutRunning {
		return "rolling"
	}
	return string(r.State)
}

// FormatRollout returns a rollout's state, instance counts and reason.
func FormatRollout(r model.RolloutStatus) string {
	text := FormatRolloutState(r)
	if total := r.Updated + r.Updating + r.Waiting + r.Skipped + r.Failed; total > 0 {
		text += fmt.Sprintf(", %d of %d updated", r.Updated, total)
	}
	for i, n := range []int{r.Updating, r.Skipped, r.Failed} {
		if n > 0 {
			text += fmt.Sprintf(", %d %s", n, []string{"updating", "skipped", "failed"}[i])
		}
	}
	return strings.TrimSuffix(text+": "+r.Reason, ": ")
}
