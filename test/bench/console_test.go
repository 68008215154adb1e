package bench

import (
	"errors"
	"fmt"

	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/require"

	"github.com/regent-cp/regent/test/harness"
)

// measureConsole loads each page afresh, in a headless browser.
func (s *sizeBenchmark) measureConsole() {
	tab := harness.NewTab(s.t)
	visit := func(url string) {
		_, err := chromedp.Run(tab, chromedp.Navigate(url))
		require.NoError(s.t, err)
	}
	holds := func(script string) error {
		ok, err := chromedp.Run(tab, chromedp.Evaluate[bool]("Boolean("+script+")"))
		if err == nil && !ok {
			err = errors.New("the page does not satisfy " + script)
		}
		return err
	}
	visit(s.URL)
	require.NoError(s.t, holds(fmt.Sprintf(`(sessionStorage.setItem("regent.token", %q), true)`, s.Token)))
	has := func(selector string) string { return fmt.Sprintf("document.querySelector(%q)", selector) }
	// A list that fits one page has no count below it.
	complete := fmt.Sprintf(`document.querySelectorAll("tbody tr").length === %d || %s?.textContent.includes("of " + (%[1]d).toLocaleString("en"))`, s.countStored(), has(".pager"))
	for _, page := range []struct{ work, route, shown string }{
		{"the first paint of the list", "instances", has("table.instances tbody tr")},
		{"the list, until it is complete", "instances", complete},
		{"the overview", "overview", has(".totals strong") + " && " + has(".meters")},
		{"the catalogue", "catalogue", has(".tiles h2")},
		{"an instance", "instances/default/edge/note/m1", has(".named.large h1")},
		{"an instance's form", "instances/default/edge/note/m1/edit", has("form.editor")},
	} {
		s.recordTiming("Console: "+page.work, s.countStored(), "instances", measureMedian(selectSize(1, 3), func(int) float64 {
			visit(s.URL + "/logo.svg")
			return measureSeconds(func() {
				visit(s.URL + "/#/" + page.route)
				pollUntilNoError(s.t, func() error { return holds(page.shown) })
			})
		}))
	}
}
