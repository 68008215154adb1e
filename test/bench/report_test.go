package bench

import (
	"fmt"
	"math"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"
)

// unit is what a figure counts. Only for a rate is more better.
type unit int

const (
	seconds unit = iota
	perSecond
	bytesUsed
)

func (u unit) format(v float64) string {
	switch {
	case u == perSecond:
		return formatSignificant(v) + "/s"
	case u == bytesUsed && v < 1<<20:
		return formatSignificant(v/(1<<10)) + " KiB"
	case u == bytesUsed:
		return formatSignificant(v/(1<<20)) + " MiB"
	case v < 1:
		return formatSignificant(v*1000) + " ms"
	}
	return formatSignificant(v) + " s"
}

// formatSignificant keeps three significant digits.
func formatSignificant(v float64) string {
	v, _ = strconv.ParseFloat(strconv.FormatFloat(v, 'g', 3, 64), 64)
	return strconv.FormatFloat(v, 'f', -1, 64)
}

// peer is one figure to compare with. The target applies to the best of those that are not aside.
type peer struct {
	name  string
	value float64
	aside bool
}

// report holds one section's rows of each table.
type report struct{ peers, bounds, timings [][]string }

// compare records how many times better Regent is than each peer.
func (r *report) compare(work string, u unit, regent, target float64, peers ...peer) {
	ratio := func(p peer) float64 {
		if u == perSecond {
			return regent / p.value
		}
		return p.value / regent
	}
	best := math.Inf(1)
	for _, p := range peers {
		if !p.aside {
			best = min(best, ratio(p))
		}
	}
	ours := u.format(regent)
	for _, p := range peers {
		row := []string{work, ours, p.name, u.format(p.value), formatSignificant(ratio(p)) + "×", "", ""}
		if !p.aside && ratio(p) == best {
			row[5], row[6] = formatSignificant(target)+"×", formatYesNo(best >= target)
		}
		r.peers, work, ours = append(r.peers, row), "", ""
	}
}

// comparison gathers one figure from every side. A machine's speed drifts, so the
// sides are measured in turn, on new servers, in several passes.
type comparison struct {
	names   []string
	samples map[string][]float64
}

func (c *comparison) add(name string, value float64) {
	if c.samples == nil {
		c.samples = map[string][]float64{}
	}
	if c.samples[name] == nil {
		c.names = append(c.names, name)
	}
	c.samples[name] = append(c.samples[name], value)
}

// report takes the first side for Regent.
func (c *comparison) report(r *report, work string, u unit, target float64) {
	var sides []peer
	for _, name := range c.names {
		sides = append(sides, peer{name: name, value: median(c.samples[name])})
	}
	r.compare(work, u, sides[0].value, target, sides[1:]...)
}

// addGrowth records that a figure should be at most limit times its base.
func (r *report) addGrowth(work string, u unit, base, value, limit float64) {
	result := fmt.Sprintf("%s against %s: %s×", u.format(value), u.format(base), formatSignificant(value/base))
	r.addBound(work, result, "at most "+formatSignificant(limit)+"×", value <= base*limit)
}

func (r *report) addBound(work, result, target string, met bool) {
	r.bounds = append(r.bounds, []string{work, result, target, formatYesNo(met)})
}

func formatYesNo(met bool) string {
	if met {
		return "yes"
	}
	return "**no**"
}

func formatMarkdown(reports []report) string {
	var all report
	for _, r := range reports {
		all = report{append(all.peers, r.peers...), append(all.bounds, r.bounds...), append(all.timings, r.timings...)}
	}
	return fmt.Sprintf("\nMedians, on %d cores (%s/%s).\n", runtime.NumCPU(), runtime.GOOS, runtime.GOARCH) +
		formatTable(all.peers, "Work", "Regent", "Peer", "Its figure", "Regent is better by", "Target", "Met") +
		formatTable(all.bounds, "Work", "Result", "Target", "Met") +
		formatTable(all.timings, "Work", "Small", "Time", "Large", "Time")
}

func formatTable(rows [][]string, head ...string) (text string) {
	if len(rows) == 0 {
		return ""
	}
	for _, row := range slices.Concat([][]string{head, slices.Repeat([]string{"---"}, len(head))}, rows) {
		text += "\n| " + strings.Join(row, " | ") + " |"
	}
	return text + "\n"
}

func quantile(samples []float64, q float64) float64 {
	return slices.Sorted(slices.Values(samples))[int(q*float64(len(samples)))]
}

func median(samples []float64) float64 { return quantile(samples, 0.5) }

func TestTargetAppliesToTheBestPeer(t *testing.T) {
	var r report
	r.compare("Start", seconds, 0.01, 3, peer{name: "slow", value: 2}, peer{name: "quick", value: 0.025}, peer{name: "odd", value: 0.001, aside: true})
	r.compare("Reads", perSecond, 12345, 2, peer{name: "other", value: 5000})
	want := `
| Start | 10 ms | slow | 2 s | 200× |  |  |
|  |  | quick | 25 ms | 2.5× | 3× | **no** |
|  |  | odd | 1 ms | 0.1× |  |  |
| Reads | 12300/s | other | 5000/s | 2.47× | 2× | yes |
`
	if got := formatMarkdown([]report{r}); !strings.HasSuffix(got, want) {
		t.Errorf("got%s\nwant%s", got, want)
	}
}
