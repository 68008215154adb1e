// Package host is the driver that supervises processes on one Linux machine.
//
// Replicas are ordinary processes that do not depend on the daemon: they write
// directly to their log files and outlive it. All state is in one data directory,
// from which the next daemon adopts the running replicas and starts the others.
//
// A deployment decides which replicas run, a replica supervises one of them, and a
// launcher starts its processes. The packages in internal wrap the operating system.
package host
