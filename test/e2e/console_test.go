package e2e

import (
	"encoding/json"
	"fmt"
	"math"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"github.com/regent-cp/regent/model"
	"github.com/regent-cp/regent/test/harness"
)

// markup would show as an element, and run, if the console ever took text for HTML.
const markup = `<img src=x onerror=alert(1)><b>bold</b>`

const echoFamily = `
description: Says ` + markup + `
options:
  words: {type: string, default: nothing, description: "Such as ` + markup + `"}
  serial: {type: integer, default: 1, minimum: 1}
  extra: {type: object, default: {}}
secrets:
  password: {generate: true}
workload:
  command: [/bin/sh, -c, 'trap "echo poked" USR1; echo "$WORDS $PASSWORD"; while sleep 0.1; do :; done']
  env: {WORDS: "${options.words}", PASSWORD: "${secrets.password}"}
  volumes: {data: {class: local, size_mb: 1}}
  stop: {timeout: 1s}
outputs:
  login: talker:${secrets.password}
`

func issueToken(t *testing.T, api *harness.API, role model.Role) (token model.Token) {
	t.Helper()
	if err := json.Unmarshal([]byte(api.Must("POST", "/v1/tokens", "{name: console, role: "+string(role)+"}").Body), &token); err != nil {
		t.Fatal(err)
	}
	return token
}

func TestConsoleWorkflows(t *testing.T) {
	t.Parallel()
	c := harness.StartStandalone(t)
	c.Must("PUT", "/v1/families/talker", echoFamily)
	b := openConsole(t, c.URL)
	const ref = "local/talker/one"
	noMarkup := func() {
		t.Helper()
		if evaluate[bool](b, `Boolean(document.querySelector("main img, main :not(.chip) > b"))`) {
			t.Fatal("text was taken for markup")
		}
	}

	t.Log("signing in")
	b.typeText("#token", "wrong\n")
	b.expectVisible(".fault", "not valid")
	b.signIn(c.Token)
	b.expectVisible(".rows li", "leader")
	b.press("nav a", "Instances")
	b.expectVisible(".empty", "No instances yet")

	t.Log("creating an instance")
	b.press("a", "New instance")
	b.expectVisible(".family", "Says "+markup)
	noMarkup()
	b.press(`a[aria-label="Create a talker"]`, "")
	b.expectVisible(".hint", "Such as "+markup)
	b.typeText(`[name="name"]`, "one")
	b.typeText(`[name="options.serial"]`, "0")
	b.expectVisible(`.field:has([name="options.serial"]) .fault`, "minimum")
	b.typeText(`[name="options.serial"]`, "9007199254740993")
	b.typeText(`[name="options.words"]`, markup)
	b.typeText(`[name="options.extra"]`, `{"keep": 9007199254740995, "drop": 1}`)
	b.typeText(`[name="labels"]`, "note="+markup)
	b.expectVisible(".outlook", "Ready to create")
	noMarkup()
	b.press("button", "Create")
	b.expectVisible(".heading .badge", "running")
	b.expectVisible(".facts", "9007199254740993")
	b.expectVisible(".label", "note="+markup)
	noMarkup()

	t.Log("connecting to it")
	password := harness.Get[map[string]string](c.API, "/v1/instances/"+ref+"/secrets")["password"]
	if strings.Contains(evaluate[string](b, "document.body.outerHTML"), password) {
		t.Error("the password is on the page before it is asked for")
	}
	b.press("button", "Reveal")
	b.expectVisible(".copyable", "talker:"+password)
	b.press("button", "Rotate")
	b.press("dialog button", "Rotate")
	b.expectNotVisible("main", password)
	c.Must("GET", "/v1/instances/"+ref+"?wait=1m", "")
	password = harness.Get[map[string]string](c.API, "/v1/instances/"+ref+"/secrets")["password"]
	b.expectVisible(".copyable", "talker:"+password)
	b.press("button", "Hide")
	b.expectNotVisible("main", password)

	t.Log("following its logs")
	b.press(".tabs a", "Logs")
	b.expectVisible(".log", markup+" [secret]")
	noMarkup()
	if err := syscall.Kill(c.Instance(ref).Status.Replicas[0].PID, syscall.SIGUSR1); err != nil {
		t.Fatal(err)
	}
	b.expectVisible(".log", "poked")

	t.Log("editing it")
	b.press("a", "Edit")
	b.typeText(`[name="options.extra"]`, `{"keep": 9007199254740995}`)
	b.expectVisible(".outlook", "Nothing restarts")
	b.typeText(`[name="options.words"]`, "other words")
	b.expectVisible(".outlook", "This restarts the instance")
	b.press("button", "Save")
	b.expectVisible(".facts", "other words")
	if o := c.AwaitState(ref, model.StateRunning).Options; string(o["serial"]) != "9007199254740993" || string(o["extra"]) != `{"keep":9007199254740995}` {
		t.Errorf("the options are %s", o)
	}

	t.Log("rolling it back")
	b.press(".tabs a", "History")
	b.expectVisible(".timeline ins", "other words")
	b.press(".timeline button", "Roll back")
	b.expectVisible("dialog ins", markup)
	b.press("dialog button", "Roll back")
	b.expectVisible(".timeline", "Rollback")
	noMarkup()
	b.press(".tabs a", "Events")
	b.expectVisible(".timeline li", "")
	b.press(".tabs a", "Usage")
	b.expectVisible(".facts", "Recommended")

	t.Log("stopping it, and watching the list")
	b.press("button", "Stop")
	b.press("dialog button", "Stop")
	b.expectVisible(".heading .badge", "stopped")
	b.press("nav a", "Instances")
	b.expectVisible("tr", "stopped")
	c.Must("PUT", "/v1/instances/local/hello/two", "{}")
	b.expectVisible(".chip.good", "1")
	b.typeText(`[type="search"]`, "note=<img")
	b.expectNotVisible("tr", "two")
	noMarkup()

	t.Log("deleting it")
	b.press("tr a", "one")
	b.press("button", "Delete")
	b.press("dialog button", "Delete")
	b.expectVisible(".empty", "one has been deleted")
	b.press("nav a", "Overview")
	b.press("button", "Destroy")
	b.press("dialog button", "Destroy")
	b.expectVisible(".notice", "Destroying")

	t.Log("looking as a viewer, until the token is revoked")
	viewer := issueToken(t, c.API, model.RoleViewer)
	b.press(`[aria-label="Sign out"]`, "")
	b.signIn(viewer.Token)
	b.visit("instances/default/local/hello/two")
	b.expectVisible(".heading .badge", "running")
	for _, power := range []string{"Delete", "Reveal", "Logs"} {
		b.expectNotVisible("main", power)
	}
	c.Must("DELETE", "/v1/tokens/"+viewer.ID, "")
	b.expectVisible(".fault", "revoked")
}

func TestConsoleSurvivesAFailover(t *testing.T) {
	t.Parallel()
	site := harness.StartCluster(t, 2, "edge")
	leader := site.WaitForLeader()
	standby := site.FindOtherController(leader)
	var backend atomic.Pointer[harness.Controller]
	backend.Store(leader)
	balancer := httptest.NewServer(newProxy(backend.Load))
	t.Cleanup(balancer.Close)
	leader.RunInstance("edge/hello/before", "{}")
	b := openConsole(t, balancer.URL+"/#/instances")
	b.signIn(leader.Token)
	b.expectVisible("tr", "before")

	leader.Kill()
	b.expectVisible(".notice", "Reconnecting")
	b.expectVisible("tr", "before")
	standby.Must("DELETE", "/v1/instances/edge/hello/before", "")
	standby.AwaitGone("edge/hello/before")
	standby.Must("PUT", "/v1/instances/edge/hello/after", "{}")
	backend.Store(standby)
	b.expectVisible("tr:has(.badge.good)", "after")
	b.expectNotVisible("tr", "before")
	b.expectNotVisible(".notice", "Reconnecting")
	b.press("nav a", "Overview")
	b.expectVisible(`.entry:has([data-state="leader"])`, standby.Config.Name)
}

// With REGENT_SCREENSHOTS set to a directory, this also saves a picture of each page.
func TestConsolePagesFitEveryScreen(t *testing.T) {
	t.Parallel()
	c := harness.NewCluster(t, nil).NewController("solo")
	c.Cluster.WriteFile("manifests/owned.yaml", "{kind: Instance, location: local, family: hello, name: owned, active: false}")
	c.Cluster.WriteFile("manifests/broken.yaml", "kind: Unknown")
	c.Config.Extra = "manifests: [manifests]"
	c.Start()
	c.AwaitHealthy()
	backup := filepath.Join(t.TempDir(), "backup")
	c.CLI("backup", backup)
	c.RunInstance("local/hello/stray", "{}")
	c.CLI("restore", backup, "--force")
	c.Must("PUT", "/v1/families/nap", "{options: {format: {type: string, default: old, immutable: true}}, workload: {command: [sleep, '3600']}}")
	c.RunInstance("local/nap/one", "{}")
	c.Must("PUT", "/v1/families/nap", "{options: {format: {type: string, default: new, immutable: true}}, workload: {command: [no-such-program]}}")
	long := strings.Repeat("long-name", 7)
	c.Must("PUT", "/v1/instances/local/hello/"+long, "{active: false, labels: {note: "+long+"}}")
	c.Must("PUT", "/v1/instances/local/service/broken", "options: {command: 'echo no such table >&2; exit 3'}")
	c.RunInstance("local/hello/site", "labels: {team: web}")
	c.RunInstance("local/hello/site", "{labels: {team: web}, options: {replicas: 2}}")
	b := openConsole(t, startProfileProxy(t, c, "local/hello/site"))

	const site = "instances/default/local/hello/site"
	pages := []struct{ name, address, selector, text string }{
		{"overview", "overview", `main:has([data-state="halted"]):has([data-state="broken"])`, "local/hello/stray"},
		{"instances", "instances", "tr", "failed"},
		{"catalogue", "catalogue", ".family", "redis"},
		{"create", "catalogue/service", ".outlook", "Preview"},
		{"edit", site + "/edit", ".outlook", "Preview"},
		{"summary", site, ".copyable", "127.0.0.1"},
		{"logs", site + "/logs", ".card", "Live"},
		{"usage", site + "/usage", ".chart:has(.line ~ .line)", "400 MiB at"},
		{"unmeasured", "instances/default/local/hello/owned/usage", ".empty", "No samples"},
		{"fixed", "instances/default/local/nap/one", ".facts code", "old"},
		{"edit-fixed", "instances/default/local/nap/one/edit", `.field:has([placeholder="old"]:disabled)`, "format"},
		{"events", site + "/events", ".timeline", ""},
		{"history", site + "/history", ".timeline ins", "2"},
		{"failed", "instances/default/local/service/broken", ".callout", "no such table"},
		{"owned", "instances/default/local/hello/owned", ".callout", "owned.yaml"},
		{"long", "instances/default/local/hello/" + long, ".label", long},
		{"missing", "instances/default/local/hello/nothing", ".empty", "Not found"},
	}
	look := func(page string) {
		for _, screen := range []struct {
			name, theme   string
			width, height int64
		}{{"phone", "light", 375, 740}, {"dark", "dark", 1280, 800}, {"light", "light", 1280, 800}} {
			b.do(chromedp.EmulateViewport(screen.width, screen.height))
			evaluate[string](b, "document.documentElement.dataset.theme = %q", screen.theme)
			if width := evaluate[int64](b, "document.documentElement.scrollWidth"); width > screen.width {
				t.Errorf("%s is %d pixels wide on a screen of %d", page, width, screen.width)
			}
			if directory := os.Getenv("REGENT_SCREENSHOTS"); directory != "" {
				if err := os.WriteFile(filepath.Join(directory, screen.name+"-"+page+".png"), runAction(b, chromedp.FullScreenshot(100)), 0o644); err != nil {
					t.Fatal(err)
				}
			}
		}
	}
	b.expectVisible("h1", "Sign in")
	look("sign-in")
	b.signIn(c.Token)
	for _, page := range pages {
		b.visit(page.address)
		b.expectVisible(page.selector, page.text)
		look(page.name)
	}

	b.visit("instances/default/local/nap/one")
	b.expectVisible(".callout", "reverted")
	b.expectNotVisible(".callout + .callout", "")
	b.visit("overview")
	b.press("button", "Resume")
	b.press("dialog button", "Resume")
	b.expectNotVisible(".badge", "halted")
	b.press("button", "Remove")
	b.press("dialog button", "Remove")
	b.expectNotVisible("main", "local/hello/stray")
}

// startProfileProxy returns the URL of a proxy that responds for one instance with
// a profile that would take a week to measure: busy by day, and stopped for one.
func startProfileProxy(t *testing.T, c *harness.Controller, ref string) string {
	profile := model.Profile{
		Verdict: model.VerdictOversized, Reason: "CPU is mostly at 40% of what is reserved; memory fits",
		Reserved: model.Resources{CPU: 2, MemoryMB: 512}, Recommended: &model.Resources{CPU: 1.2, MemoryMB: 512},
		CPU:      &model.Distribution{Median: 0.41, P95: 0.8, Peak: 2.3, Verdict: model.VerdictOversized},
		MemoryMB: &model.Distribution{Median: 315, P95: 392, Peak: 400, Verdict: model.VerdictGood},
	}
	for ago := 167; ago >= 0; ago-- {
		if ago/24 != 3 {
			profile.Series = append(profile.Series, model.ProfilePoint{
				Time: time.Now().Truncate(time.Hour).Add(-time.Duration(ago) * time.Hour),
				CPU:  0.4 + 0.3*math.Sin(float64(ago)*math.Pi/12) + 0.02*float64(ago*ago%7), MemoryMB: float64(400 - ago),
			})
		}
	}
	mux := http.NewServeMux()
	mux.HandleFunc("/v1/instances/"+ref+"/profile", func(w http.ResponseWriter, _ *http.Request) { _ = json.NewEncoder(w).Encode(profile) })
	mux.Handle("/", newProxy(func() *harness.Controller { return c }))
	proxy := httptest.NewServer(mux)
	t.Cleanup(proxy.Close)
	return proxy.URL
}

func newProxy(backend func() *harness.Controller) http.Handler {
	return &httputil.ReverseProxy{
		Rewrite:      func(r *httputil.ProxyRequest) { r.Out.URL.Scheme, r.Out.URL.Host = "http", backend().Addr },
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusBadGateway) },
	}
}

// BenchmarkConsoleList times a reload of the list of 10,000 instances of 1 KB, and a filter over it.
func BenchmarkConsoleList(b *testing.B) {
	c := harness.StartStandalone(b)
	c.HTTP.Transport = &http.Transport{MaxIdleConnsPerHost: 32}
	var writers sync.WaitGroup
	for w := range 32 {
		writers.Go(func() {
			for i := w; i < 10_000; i += 32 {
				body := fmt.Sprintf(`{"active": false, "options": {"message": "%0700d"}}`, i)
				if r, err := c.Try("PUT", fmt.Sprint("/v1/instances/local/hello/page-", i), body); r.Status != http.StatusCreated {
					b.Error(r, err)
					return
				}
			}
		})
	}
	writers.Wait()
	tab := openConsole(b, c.URL+"/#/instances")
	tab.signIn(c.Token)

	const timings = `(async () => {
		const when = async (holds) => {
			while (!holds()) await new Promise(requestAnimationFrame);
			return performance.now();
		};
		const rows = () => document.querySelectorAll("tbody tr").length;
		const first = await when(rows);
		const all = await when(() => document.querySelector(".pager").innerText.includes("of 10,000"));
		Object.assign(document.querySelector("[type=search]"), {value: "page-9999"}).dispatchEvent(new Event("input"));
		const filtered = await when(() => rows() === 1);
		history.replaceState(null, "", "#/instances");
		return {"ms-first-rows": first, "ms-all-rows": all, "ms-filter": filtered - all};
	})()`
	totals := map[string]float64{}
	for b.Loop() {
		tab.do(chromedp.Reload())
		for unit, ms := range runAction(tab, chromedp.Evaluate[map[string]float64](timings, chromedp.EvalAwaitPromise)) {
			totals[unit] += ms
		}
	}
	for unit, ms := range totals {
		b.ReportMetric(ms/float64(b.N), unit)
	}
}
