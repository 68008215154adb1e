package record

import (
	"time"

	"github.com/regent-cp/regent/internal/store"
)

// Ledger holds what instances reserved and used, by DAY/SHEET/PAGE. Each term writes
// its own SHEET for a day, and overwrites a page only with larger totals, so a
// repeated write is idempotent.
const Ledger store.UncachedTable[LedgerPage] = "ledger/"

// LedgerPage holds totals for instances, each named by its model.Ref.Key.
type LedgerPage struct {
	Keys    []string      `json:"keys"`
	Amounts []UsageTotals `json:"amounts"`
}

// UsageTotals holds core-seconds and MiB-seconds, in the order of the constants below.
type UsageTotals [6]float64

// The indexes in UsageTotals.
const (
	ReservedCPU = iota
	ReservedMemory
	ReservedDisk
	UsedCPU
	UsedMemory
	UsedDisk
)

// Profiles holds each instance's recent usage, by instance id.
const Profiles store.UncachedTable[Profile] = "profiles/"

// Profile aggregates samples of an instance's busiest replica.
type Profile struct {
	// Until is the time of the last sample, so that none is added twice.
	Until time.Time    `json:"until"`
	Days  []ProfileDay `json:"days"`
	// Step is the width of each point of Series, in seconds.
	Step   int64          `json:"step"`
	Series []ProfilePoint `json:"series"`
}

// ProfileDay holds one day's samples, of CPU in millicores and of memory in KiB.
type ProfileDay struct {
	Day    string    `json:"day"`
	CPU    Histogram `json:"cpu"`
	Memory Histogram `json:"memory"`
}

// Histogram holds the seconds spent in each bucket. Bucket 0 holds values
// below 1, and bucket n starts at 1.05 to the power of n-1.
type Histogram struct {
	Seconds map[int]int64 `json:"seconds"`
	Peak    int64         `json:"peak"`
}

// ProfilePoint is the mean use over the Seconds that were sampled from Start, a Unix time.
type ProfilePoint struct {
	Start   int64 `json:"t"`
	Seconds int64 `json:"s"`
	// CPU and Memory are multiplied by Seconds, so points merge exactly.
	CPU    int64 `json:"c"`
	Memory int64 `json:"m"`
}
