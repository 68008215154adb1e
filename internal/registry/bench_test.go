package registry_test

import (
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/samber/lo"
)

// createInstances makes n stopped instances of 1 KB, from 32 writers.
func (f *fixture) createInstances(prefix string, n int) {
	template := newInstance(newRef(""), "active: false, options: {note: "+strings.Repeat("x", 900)+"}")
	var next atomic.Int64
	var wg sync.WaitGroup
	for range 32 {
		wg.Go(func() {
			for i := next.Add(1); i <= int64(n); i = next.Add(1) {
				doc := *template
				doc.Name = fmt.Sprint(prefix, i)
				lo.Must(f.registry.PutInstance(f.Context(), admin, &doc, noOptions))
			}
		})
	}
	wg.Wait()
}

// getCPUTime is what the process has used, which other load on the machine hardly changes.
func getCPUTime() int64 {
	var usage syscall.Rusage
	lo.Must0(syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return usage.Utime.Nano() + usage.Stime.Nano()
}

func BenchmarkCreate(b *testing.B) {
	for _, stored := range []int{0, 100_000} {
		for _, quota := range []string{"", "instances: 10000000"} {
			b.Run(fmt.Sprintf("stored=%d/quota=%t", stored, quota != ""), func(b *testing.B) {
				f := newFixture(b)
				f.createInstances("old", stored)
				f.putTenant("{name: default, quota: {" + quota + "}}")
				b.ReportAllocs()
				b.ResetTimer()
				before := getCPUTime()
				f.createInstances("new", b.N)
				b.ReportMetric(float64(getCPUTime()-before)/float64(b.N), "cpu-ns/op")
			})
		}
	}
}

func BenchmarkFamilyChangeOver1000Instances(b *testing.B) {
	f := newFixture(b)
	f.createInstances("n", 1000)
	for i := 0; b.Loop(); i++ {
		lo.Must(f.putFamily(editFamily("default: 100", fmt.Sprint("default: ", 200+i)), noOptions))
	}
}
