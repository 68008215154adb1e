// Package allocator assigns a machine's memory, ports and uids to replicas.
package allocator

import "strconv"

// Range is an inclusive range of integers.
type Range struct{ First, Last int }

// Contains reports whether n is in r.
func (r Range) Contains(n int) bool { return r.First <= n && n <= r.Last }

func (r Range) String() string { return strconv.Itoa(r.First) + "-" + strconv.Itoa(r.Last) }
