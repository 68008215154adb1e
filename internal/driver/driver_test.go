package driver

import (
	"strings"
	"testing"
	"time"
)

func TestCPUAccumulatorIntegratesRate(t *testing.T) {
	var accumulator CPUAccumulator
	for i, step := range []struct {
		at          int64
		cores, want float64
	}{{10, 0.5, 2}, {10, 0.5, 2}, {20, 1, 12}, {15, 9, 12}, {30, -1, 12}, {40, 0.25, 14.5}, {9000, 1, 4}} {
		if got := accumulator.Add("a", time.Unix(step.at, 0), 4*time.Second, step.cores); got != step.want {
			t.Errorf("step %d: %v seconds, want %v", i, got, step.want)
		}
	}
}

func TestOnlyImageAndProgramErrorsAreWorkloadErrors(t *testing.T) {
	for message, want := range map[string]bool{
		"Failed to pull `redis:70`: manifest for redis:70 not found: manifest unknown":                    true,
		"pull access denied for rediss, repository does not exist or may require 'docker login'":          true,
		`failed to resolve reference "docker.io/library/redis:70": docker.io/library/redis:70: not found`: true,
		`unable to start container process: exec: "/opt/x": stat /opt/x: no such file or directory`:       true,
		`failed to resolve reference "docker.io/library/redis:7": dial tcp: i/o timeout`:                  false,
		"toomanyrequests: You have reached your pull rate limit":                                          false,
		"dial unix /var/run/docker.sock: connect: no such file or directory":                              false,
		`secret "regent-x" not found`: false,
		"no space left on device":     false,
	} {
		if IsWorkloadError(message) != want {
			t.Errorf("%s: want %v", message, want)
		}
	}
}

func TestTruncateOutputKeepsWholeLines(t *testing.T) {
	long := strings.Repeat("x", OutputBytes) + "\n"
	for log, want := range map[string]string{
		"":                   "",
		"a\nb":               "a\nb",
		long:                 "",
		"a\n" + long + "b\n": "b\n",
		"a\n" + strings.Repeat("b\n", OutputLines): strings.Repeat("b\n", OutputLines),
	} {
		if got := TruncateOutput([]byte(log)); got != want {
			t.Errorf("%.20q returned %.20q, want %.20q", log, got, want)
		}
	}
}

func TestParseUser(t *testing.T) {
	for user, want := range map[string][2]int{"999": {999, 999}, "999:0": {999, 0}} {
		if uid, gid, err := ParseUser(user); err != nil || [2]int{uid, gid} != want {
			t.Errorf("%s returned %d, %d, %v", user, uid, gid, err)
		}
	}
	for _, user := range []string{"redis", "-1", "+1", "1:", "1:staff", "2147483648"} {
		if _, _, err := ParseUser(user); err == nil {
			t.Errorf("%s was accepted", user)
		}
	}
}
