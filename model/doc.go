// Package model defines Regent's documents: what users write, the API's
// responses, and the engine-neutral workload that drivers run.
package model
