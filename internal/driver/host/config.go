package host

import (
	"cmp"
	"encoding/json"
	"math"
	"net/netip"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/regent-cp/regent/internal/driver/host/internal/allocator"
	"github.com/regent-cp/regent/internal/driver/host/validation"
	"github.com/regent-cp/regent/model"
)

const (
	defaultBind = "127.0.0.1"
	// defaultPortRange is below Linux's ephemeral port range.
	defaultPortRange = "20000-29999"
	// minUID is the first uid above those of system users.
	minUID = 1000
)

// Config holds a host's settings. The zero value is valid and safe.
type Config struct {
	// Bind is the IP address that replicas listen on.
	Bind string `json:"bind,omitempty"`
	// Advertise is the host name or address in their endpoints.
	Advertise string `json:"advertise,omitempty"`
	// PortRange and UIDRange have the form "20000-29999".
	PortRange string `json:"port_range,omitempty"`
	UIDRange  string `json:"uid_range,omitempty"`
	// Path is searched for programs before the system's directories.
	Path PathList `json:"path,omitempty"`
	// SharedRoot contains the shared volumes. It must exist.
	SharedRoot string `json:"shared_root,omitempty"`
	// MemoryMB is the total that replicas may reserve. 0 means the machine's memory.
	MemoryMB int64 `json:"memory_mb,omitempty"`
}

// PathList is a list of directories. In JSON it is an array, or a string in the format of PATH.
type PathList []string

// UnmarshalJSON implements json.Unmarshaler.
func (p *PathList) UnmarshalJSON(data []byte) error {
	var joined string
	if json.Unmarshal(data, &joined) == nil {
		*p = filepath.SplitList(joined)
		return nil
	}
	return json.Unmarshal(data, (*[]string)(p))
}

// Validate returns an error that names the first invalid field. It does no I/O.
func (c Config) Validate() error {
	if _, err := netip.ParseAddr(c.bindAddress()); err != nil {
		return model.Invalid("bind", "%q is not an IP address", c.Bind)
	}
	if _, err := netip.ParseAddr(c.Advertise); err != nil && strings.ContainsAny(c.Advertise, ":/ ") {
		return model.Invalid("advertise", "%q is not a host name or an IP address; omit the port", c.Advertise)
	}
	if _, err := c.parsePortRange(); err != nil {
		return err
	}
	if _, err := c.parseUIDRange(); err != nil {
		return err
	}
	for _, dir := range c.Path {
		if dir == "" || strings.Contains(dir, ":") {
			return model.Invalid("path", "%q is not a single directory", dir)
		}
	}
	if c.MemoryMB < 0 {
		return model.Invalid("memory_mb", "%d is negative", c.MemoryMB)
	}
	return nil
}

func (c Config) bindAddress() string { return cmp.Or(c.Bind, defaultBind) }

func (c Config) parsePortRange() (allocator.Range, error) {
	return parseRange("port_range", cmp.Or(c.PortRange, defaultPortRange), allocator.Range{First: validation.MinPort, Last: validation.MaxPort})
}

// parseUIDRange returns the zero Range if UIDRange is not set.
func (c Config) parseUIDRange() (allocator.Range, error) {
	if c.UIDRange == "" {
		return allocator.Range{}, nil
	}
	return parseRange("uid_range", c.UIDRange, allocator.Range{First: minUID, Last: math.MaxInt32})
}

func parseRange(field, text string, bounds allocator.Range) (allocator.Range, error) {
	firstText, lastText, _ := strings.Cut(text, "-")
	first, firstErr := strconv.Atoi(strings.TrimSpace(firstText))
	last, lastErr := strconv.Atoi(strings.TrimSpace(lastText))
	if firstErr != nil || lastErr != nil || first > last || !bounds.Contains(first) || !bounds.Contains(last) {
		return allocator.Range{}, model.Invalid(field, "%q is not a range FIRST-LAST within %s", text, bounds)
	}
	return allocator.Range{First: first, Last: last}, nil
}
