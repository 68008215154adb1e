package cli

import (
	"io"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/regent-cp/regent/cmd/regent/cli/output"
)

func TestLogLineIsPrintedBeforeTheNextArrives(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		log, replica := io.Pipe()
		done := make(chan error)
		c := &commandContext{stdout: output.NewPrinter(&out)}
		c.stdout.Format = output.FormatJSON
		go func() { done <- printLog(c, log) }()
		_, _ = io.WriteString(replica, "one\ntw")
		synctest.Wait()
		if got := out.String(); got != `{"line":"one"}`+"\n" {
			t.Errorf("while it waits, it has printed %q", got)
		}
		replica.Close()
		if err := <-done; err != nil || !strings.HasSuffix(out.String(), `{"line":"tw"}`+"\n") {
			t.Errorf("at the end, it has printed %q, %v", out.String(), err)
		}
	})
}
