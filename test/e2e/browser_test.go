package e2e

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/regent-cp/regent/internal/testserver"
	"github.com/regent-cp/regent/test/harness"
)

// browser is a tab of headless Chromium, used as a person would use it. Any
// script error or breach of the content security policy fails the test.
type browser struct {
	t   testing.TB
	ctx context.Context
	url string
}

func openConsole(t testing.TB, url string) *browser {
	t.Helper()
	var listener sync.WaitGroup
	t.Cleanup(listener.Wait)
	ctx := harness.NewTab(t)
	messages := chromedp.Console(ctx)
	listener.Go(func() {
		for m, err := range messages {
			if err == nil && m.Source != "network" && (m.IsException() || m.Type == chromedp.ConsoleError) {
				t.Errorf("%s:%d: %s", m.URL, m.Line, m)
			}
		}
	})
	b := &browser{t: t, ctx: ctx, url: url}
	b.do(chromedp.EmulateViewport(1280, 800), chromedp.Navigate(url))
	return b
}

func (b *browser) do(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	runAction(b, chromedp.Steps(steps...))
}

func runAction[T any](b *browser, action chromedp.Action[T]) T {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.ctx, testserver.DefaultTimeout)
	defer cancel()
	result, err := chromedp.Run(ctx, action)
	if err != nil {
		b.t.Fatal(err)
	}
	return result
}

func evaluate[T any](b *browser, format string, args ...any) T {
	b.t.Helper()
	return runAction(b, chromedp.Evaluate[T](fmt.Sprintf(format, args...)))
}

// await waits until a script returns true.
func (b *browser) await(what, format string, args ...any) {
	b.t.Helper()
	testserver.WaitUntilNoError(b.t, what, func() error {
		if !evaluate[bool](b, "Boolean("+format+")", args...) {
			return fmt.Errorf("the page says:\n%.3000s", b.text())
		}
		return nil
	})
}

func (b *browser) text() string { return evaluate[string](b, "document.body.innerText") }

// findVisibleScript is a script that finds a visible element by its selector and a part of its text.
const findVisibleScript = `[...document.querySelectorAll(%q)].find((e) => e.checkVisibility() && e.innerText.includes(%q))`

func (b *browser) expectVisible(selector, text string) {
	b.t.Helper()
	b.await(fmt.Sprintf("%s shows %q", selector, text), findVisibleScript, selector, text)
}

func (b *browser) expectNotVisible(selector, text string) {
	b.t.Helper()
	b.await(fmt.Sprintf("no %s shows %q", selector, text), "!"+findVisibleScript, selector, text)
}

// press focuses a control and presses Enter, so that every journey is made by keyboard.
func (b *browser) press(selector, text string) {
	b.t.Helper()
	b.await(fmt.Sprintf("%s %q takes the focus", selector, text), "((e) => e && (e.focus(), document.activeElement === e))("+findVisibleScript+")", selector, text)
	b.do(chromedp.KeyEvent(kb.Enter))
}

// typeText types over what a field holds.
func (b *browser) typeText(selector, text string) {
	b.t.Helper()
	b.await(selector+" takes the focus", "((e) => e && (e.focus(), e.select(), true))(document.querySelector(%q))", selector)
	b.do(chromedp.KeyEvent(kb.Backspace + strings.ReplaceAll(text, "\n", kb.Enter)))
}

// visit goes to a page, and waits until the one before has been replaced.
func (b *browser) visit(page string) {
	b.t.Helper()
	evaluate[bool](b, `(document.querySelector("main").replaceChildren(), history.pushState(null, "", %q), dispatchEvent(new Event("hashchange")))`, "#/"+page)
	b.expectVisible("main h1, main h2", "")
}

func (b *browser) signIn(token string) {
	b.t.Helper()
	b.typeText("#token", token+"\n")
	b.expectVisible(".shell main h1", "")
}
