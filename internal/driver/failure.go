package driver

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
)

// The limits of a failed replica's Output.
const (
	OutputLines = 10
	OutputBytes = 4 << 10
)

// OutOfMemory is the Reason of a replica that met its memory limit.
const OutOfMemory = "was killed for running out of memory"

// FormatExit is the Reason of a replica that ended with a status.
func FormatExit(status int) string { return fmt.Sprintf("exited with status %d", status) }

// FormatStartFailure is the Reason of a replica that its engine could not start.
func FormatStartFailure(message string) string {
	return strings.TrimSuffix("could not start: "+message, ": ")
}

// workloadErrorPatterns are the messages with which registries and container runtimes reject an image, a
// program or a user. Neither Nomad nor Kubernetes provides an error code for these.
var workloadErrorPatterns = []string{
	"manifest unknown", "repository does not exist", "code = notfound",
	"no match for platform", "no matching manifest", "invalid reference format",
	`exec: "`, "executable file not found", "exec format error", "unable to find user",
}

// IsWorkloadError reports whether message, an engine's reason for not starting a replica, is caused by the
// workload. An unavailable registry or node must not make a replica Failed, since that reverts a change; if
// the outage lasts, the change's deadline reverts it.
func IsWorkloadError(message string) bool {
	message = strings.ToLower(message)
	return strings.HasSuffix(message, ": not found") ||
		slices.ContainsFunc(workloadErrorPatterns, func(pattern string) bool { return strings.Contains(message, pattern) })
}

// LastLines returns the last n lines of text, or all of it if n is negative.
func LastLines(text []byte, n int) []byte {
	if n < 0 {
		return text
	}
	start := len(text)
	for ; n > 0 && start > 0; n-- {
		start = bytes.LastIndexByte(text[:start-1], '\n') + 1
	}
	return text[start:]
}

// TruncateOutput makes a replica's Output from the end of its log. It cuts only between
// lines, since part of a secret would escape masking.
func TruncateOutput(log []byte) string {
	log = LastLines(log, OutputLines)
	for len(log) > OutputBytes {
		_, log, _ = bytes.Cut(log, []byte("\n"))
	}
	return string(log)
}
