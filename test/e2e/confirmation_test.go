package e2e

import (
	"net/http"
	"strings"
	"testing"

	"github.com/creack/pty"

	"github.com/regent-cp/regent/model"
	"github.com/regent-cp/regent/test/harness"
)

const (
	confirmedRef  = "local/talker/one"
	confirmedPath = "/v1/instances/" + confirmedRef
)

// startWithInstance starts a controller that runs one instance with a volume.
func startWithInstance(t *testing.T) *harness.Controller {
	c := harness.StartStandalone(t)
	c.Must(http.MethodPut, "/v1/families/talker", echoFamily)
	c.RunInstance(confirmedRef, "{}")
	return c
}

func deleteInstance(c *harness.Controller) {
	c.Must(http.MethodDelete, confirmedPath, "")
	c.AwaitGone(confirmedRef)
}

func expectOneVolume(t *testing.T, c *harness.Controller, state model.VolumeState) model.ListedVolume {
	t.Helper()
	volumes := harness.Get[model.List[model.ListedVolume]](c.API, "/v1/volumes").Items
	if len(volumes) != 1 || volumes[0].State != state {
		t.Fatalf("the volumes are %+v, expected one that is %s", volumes, state)
	}
	return volumes[0]
}

func TestCLIDeletesOnlyWhatItAskedAbout(t *testing.T) {
	t.Parallel()
	c := startWithInstance(t)
	// confirm runs a command on a terminal, calls beforeAnswer at its question, and responds yes.
	confirm := func(beforeAnswer func(), args ...string) (status int, output string) {
		t.Helper()
		keyboard, terminal, err := pty.Open()
		if err != nil {
			t.Fatal(err)
		}
		defer keyboard.Close()
		defer terminal.Close()
		cmd := c.Command(args...)
		cmd.Stdin = terminal
		process := harness.Launch(t, cmd)
		process.AwaitOutput("[y/N]")
		beforeAnswer()
		if _, err := keyboard.WriteString("y\n"); err != nil {
			t.Fatal(err)
		}
		return process.Wait(), process.Output()
	}
	expectRefusal := func(beforeAnswer func(), args ...string) {
		t.Helper()
		if status, output := confirm(beforeAnswer, args...); status == 0 || !strings.Contains(output, "changed before you answered") {
			t.Errorf("%v exited with status %d:\n%s", args, status, output)
		}
	}
	create := func() { c.RunInstance(confirmedRef, "{}") }
	createAndDelete := func() { create(); deleteInstance(c) }

	expectRefusal(func() { deleteInstance(c); create() }, "delete", confirmedRef, "--purge")
	id := expectOneVolume(t, c, model.VolumeInUse).ID
	deleteInstance(c)
	expectRefusal(createAndDelete, "volumes", "delete", id)
	expectRefusal(createAndDelete, "delete", confirmedRef, "--purge")
	expectOneVolume(t, c, model.VolumeReleased)
	expectRefusal(create, "delete", confirmedRef, "--purge")
	expectOneVolume(t, c, model.VolumeInUse)
	deleteInstance(c)
	if status, output := confirm(func() {}, "delete", confirmedRef, "--purge"); status != 0 {
		t.Errorf("purging unchanged volumes exited with status %d:\n%s", status, output)
	}

	for _, tt := range []struct{ path, before, after, command string }{
		{"/v1/tenants/red", "{}", "quota: {instances: 1}", "tenants delete red"},
		{"/v1/families/idle", "workload: {command: [a]}", "workload: {command: [b]}", "families delete idle"},
		{"/v1/settings", "log_level: warn", "log_level: debug", "settings reset"},
	} {
		c.Must(http.MethodPut, tt.path, tt.before)
		expectRefusal(func() { c.Must(http.MethodPut, tt.path, tt.after) }, strings.Fields(tt.command)...)
		if status, output := confirm(func() {}, strings.Fields(tt.command)...); status != 0 {
			t.Errorf("%s exited with status %d:\n%s", tt.command, status, output)
		}
	}
}

func TestConsoleChangesOnlyWhatItsDialogShowed(t *testing.T) {
	t.Parallel()
	c := startWithInstance(t)
	b := openConsole(t, c.URL)
	b.signIn(c.Token)
	expectRefusal := func(action string, beforeAnswer func()) {
		t.Helper()
		evaluate[bool](b, `(document.querySelectorAll(".notice").forEach((e) => e.remove()), true)`)
		b.press("main button", action)
		b.expectVisible("dialog", action)
		evaluate[bool](b, `(document.querySelectorAll("dialog input").forEach((e) => e.click()), true)`)
		beforeAnswer()
		b.press("dialog button", action)
		b.expectVisible(".notice", "Nothing was done")
	}
	for _, action := range []string{"Delete", "Stop", "Restart", "Rotate"} {
		b.visit("instances/default/" + confirmedRef)
		var replacement model.Instance
		expectRefusal(action, func() {
			deleteInstance(c)
			replacement = c.RunInstance(confirmedRef, "{}")
		})
		if revision := c.Instance(confirmedRef).Revision; revision != replacement.Revision {
			t.Errorf("%s changed the replacement from revision %d to %d", action, replacement.Revision, revision)
		}
	}

	deleteInstance(c)
	b.visit("")
	expectRefusal("Destroy", func() {
		c.RunInstance(confirmedRef, "{}")
		deleteInstance(c)
	})
	expectOneVolume(t, c, model.VolumeReleased)
}
