package source

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/regent-cp/regent/internal/registry"
	"github.com/regent-cp/regent/internal/store"
)

var (
	readyDesc     = newSourceDesc("regent_source_ready", "Whether every document in a manifest directory has been applied.")
	errorsDesc    = newSourceDesc("regent_source_errors", "Broken files and refused documents in a manifest directory.")
	documentsDesc = newSourceDesc("regent_source_documents", "Documents in a manifest directory.")
)

func newSourceDesc(name, help string) *prometheus.Desc {
	return prometheus.NewDesc(name, help, []string{"source"}, nil)
}

type collector struct{ store *store.Store }

// NewCollector exports the status of each manifest directory. Register it only on the leader.
func NewCollector(s *store.Store) prometheus.Collector { return collector{s} }

func (collector) Describe(ch chan<- *prometheus.Desc) {
	ch <- readyDesc
	ch <- errorsDesc
	ch <- documentsDesc
}

func (c collector) Collect(ch chan<- prometheus.Metric) {
	state := c.store.CachedState()
	if state == nil {
		return
	}
	for _, s := range registry.ListSources(state) {
		ready := 0
		if s.Ready {
			ready = 1
		}
		for desc, value := range map[*prometheus.Desc]int{readyDesc: ready, errorsDesc: s.ErrorCount, documentsDesc: s.Documents} {
			ch <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, float64(value), s.Path)
		}
	}
}
