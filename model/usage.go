package model

import "time"

// UsageQuery selects and groups the ledger's entries.
type UsageQuery struct {
	// From and To are days in UTC such as 2027-01-31, both included. To
	// defaults to today, and From to the first day of To's month.
	From string
	To   string
	// Tenant is empty for all tenants.
	Tenant string
	// GroupBy holds any of tenant, instance and day. Empty means all three.
	GroupBy []string
}

// UsageRow is what one group reserved and used. It names only what it was grouped by.
type UsageRow struct {
	Day    string `json:"day,omitempty"`
	Tenant string `json:"tenant,omitempty"`
	// Instance is location/family/name.
	Instance string      `json:"instance,omitempty"`
	Reserved Consumption `json:"reserved"`
	Used     Consumption `json:"used"`
}

// Consumption is resources multiplied by time.
type Consumption struct {
	CPUHours       float64 `json:"cpu_hours"`
	MemoryGiBHours float64 `json:"memory_gib_hours"`
	DiskGiBHours   float64 `json:"disk_gib_hours"`
}

// LiveUsage is the current usage of a running instance, summed over its
// replicas. A field is nil if it cannot be measured.
type LiveUsage struct {
	Ref
	Replicas       int       `json:"replicas"`
	Reserved       Resources `json:"reserved"`
	ReservedDiskMB int64     `json:"reserved_disk_mb"`
	// CPU is in cores.
	CPU         *float64  `json:"cpu,omitempty"`
	MemoryBytes *int64    `json:"memory_bytes,omitempty"`
	DiskBytes   *int64    `json:"disk_bytes,omitempty"`
	MeasuredAt  time.Time `json:"measured_at,omitzero"`
}

// Verdict compares a reservation with the measured usage.
type Verdict string

// The verdicts.
const (
	VerdictStarved   Verdict = "starved"
	VerdictGood      Verdict = "good"
	VerdictOversized Verdict = "oversized"
	VerdictUnknown   Verdict = "unknown"
)

// Profile is what an instance's busiest replica has used over the last days.
type Profile struct {
	Verdict Verdict `json:"verdict"`
	Reason  string  `json:"reason"`
	// Observed is the running time that the samples cover.
	Observed Duration `json:"observed"`
	// Reserved and Recommended are per replica.
	Reserved    Resources  `json:"reserved"`
	Recommended *Resources `json:"recommended,omitempty"`
	// CPU is in cores.
	CPU      *Distribution  `json:"cpu,omitempty"`
	MemoryMB *Distribution  `json:"memory_mb,omitempty"`
	Series   []ProfilePoint `json:"series"`
}

// Distribution summarizes the samples of one resource.
type Distribution struct {
	Median  float64 `json:"median"`
	P95     float64 `json:"p95"`
	Peak    float64 `json:"peak"`
	Verdict Verdict `json:"verdict"`
	// Target is the expected range of P95, as a fraction of the reservation.
	Target Range `json:"target"`
}

// ProfilePoint is the mean use over the interval that starts at Time.
type ProfilePoint struct {
	Time     time.Time `json:"time"`
	CPU      float64   `json:"cpu"`
	MemoryMB float64   `json:"memory_mb"`
}
