package record

import (
	"strings"

	"github.com/regent-cp/regent/model"
)

// Reason explains a state. Its fields are stored separately, since viewers may read
// Message and not Output. The zero value is no reason.
type Reason struct {
	Code model.ReasonCode
	// Message is a single line.
	Message string
	// Output is the last lines that a replica printed, masked.
	Output string
}

// NewReason returns a Reason in which any further lines of message are part of
// Output. Store format 1 keeps output that way, and an engine's error may quote some.
func NewReason(code model.ReasonCode, message, output string) Reason {
	message, furtherLines, _ := strings.Cut(message, "\n")
	return Reason{Code: code, Message: message, Output: joinLines(furtherLines, output)}
}

// Wrap returns the reason with another code, and with prefix before its message.
func (r Reason) Wrap(code model.ReasonCode, prefix string) Reason {
	return Reason{Code: code, Message: strings.TrimSuffix(prefix+": "+r.Message, ": "), Output: r.Output}
}

// Format returns the message and, if withOutput is set, the output on the lines below it.
func (r Reason) Format(withOutput bool) string {
	if withOutput {
		return joinLines(r.Message, r.Output)
	}
	return r.Message
}

func joinLines(first, second string) string {
	if first == "" || second == "" {
		return first + second
	}
	return first + "\n" + second
}
