package harness

import (
	"context"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/regent-cp/regent/internal/testserver"
)

// NewTab returns a tab of a headless Chromium that can reach only loopback, and closes with the test.
func NewTab(t testing.TB) context.Context {
	t.Helper()
	// Chromedp turns the sandbox off only for root, where Chromium cannot start with it.
	options := append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(testserver.RequireProgram(t, "chromium")),
		chromedp.DisableGPU,
		chromedp.Env("GSETTINGS_BACKEND=memory"), // Or it leaves a dconf cache in the user's home.
		chromedp.Flag("disable-quic", true),
		chromedp.Flag("disable-component-update", true),
		chromedp.Flag("no-proxy-server", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"),
	)
	allocator, stop := chromedp.NewExecAllocator(context.Background(), options...)
	tab, _ := chromedp.NewContext(allocator)
	t.Cleanup(func() {
		// A graceful close lets it remove its temporary files.
		_ = chromedp.Cancel(tab)
		stop()
	})
	return tab
}
