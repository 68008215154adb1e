// Package compat tests that this release is compatible with every earlier one:
// their stored data, protocols, engine objects, metrics and API, and a rolling upgrade.
// CONTRIBUTING.md says how a release records its files in testdata/releases.
package compat
