package e2e

import "testing"

func TestConsolePreviewsTheStateThatANewInstanceInherits(t *testing.T) {
	t.Parallel()
	c := startWithInstance(t)
	deleteInstance(c)
	b := openConsole(t, c.URL)
	b.signIn(c.Token)
	b.visit("instances")
	b.press("a", "New instance")
	b.press(`a[aria-label="Create a talker"]`, "")
	b.typeText(`[name="name"]`, "one")
	b.expectVisible(".outlook", "the data in volume")
	b.expectNotVisible(".outlook", "[new secret]")
	b.typeText(`[name="name"]`, "two")
	b.expectVisible(".outlook", "It passes every check")
}
