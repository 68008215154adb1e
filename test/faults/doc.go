// Package faults tests Regent's promises on real binaries and real Consul
// servers, while processes are killed, frozen and cut off.
//
// REGENT_SOAK=1 makes the random run long and adds the saturation check.
// REGENT_SEED chooses the random run's faults and requests.
package faults
