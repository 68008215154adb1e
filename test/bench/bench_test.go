// Package bench measures Regent beside its peers, on real binaries and on-disk
// servers, and prints the results as Markdown. Nothing here asserts a speed.
// Without -full it runs at a token size, which shows only that it still works.
package bench

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
)

var (
	full = flag.Bool("full", false, "run at full size")
	only = flag.String("only", "", "the sections to run, joined by commas: takeover, launch, nomad, documents, scale, wide, isolation")
)

// selectSize picks the amount of work.
func selectSize[T any](smoke, whole T) T {
	if *full {
		return whole
	}
	return smoke
}

func TestMain(m *testing.M) {
	if key := os.Getenv(holdLockVariable); key != "" {
		holdLock(key, os.Args[1], os.Args[2])
	}
	os.Exit(m.Run())
}

type section struct {
	name string
	run  func(*testing.T, *report)
}

var sections = []section{
	{"takeover", measureTakeover}, {"launch", measureLaunch}, {"nomad", measureNomadOverhead},
	{"documents", measureDocumentStores}, {"scale", measureScale}, {"wide", measureInputSizes}, {"isolation", measureIsolation},
}

func TestBench(t *testing.T) {
	chosen := sections
	if *only != "" {
		chosen = nil
		for name := range strings.SplitSeq(*only, ",") {
			i := slices.IndexFunc(sections, func(s section) bool { return s.name == name })
			if i < 0 {
				t.Fatalf("-only: there is no section %q", name)
			}
			chosen = append(chosen, sections[i])
		}
	}
	reports := make([]report, len(chosen))
	var running sync.WaitGroup
	for i, s := range chosen {
		running.Go(func() { t.Run(s.name, func(t *testing.T) { s.run(t, &reports[i]) }) })
		// A smoke run measures nothing, so its sections may share the machine.
		if *full {
			running.Wait()
		}
	}
	running.Wait()
	if !*full {
		fmt.Println("\nThis is a smoke run: its figures mean nothing. Use -full.")
	}
	fmt.Print(formatMarkdown(reports))
}

// measureConcurrently runs subtests at once, whatever -parallel says, and returns their results.
func measureConcurrently(t *testing.T, name string, n int, measure func(t *testing.T, i int) float64) []float64 {
	results := make([]float64, n)
	var running sync.WaitGroup
	for i := range n {
		running.Go(func() { t.Run(name, func(t *testing.T) { results[i] = measure(t, i) }) })
	}
	running.Wait()
	return results
}
