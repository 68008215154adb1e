package kubernetes

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/regent-cp/regent/internal/driver"
	"github.com/regent-cp/regent/internal/driver/rollingupdate"
)

func TestOnlyWorkloadErrorsAreFailures(t *testing.T) {
	type state = corev1.ContainerState
	waiting := func(reason, message string) state {
		return state{Waiting: &corev1.ContainerStateWaiting{Reason: reason, Message: message}}
	}
	ended := func(code int32, reason, message string) state {
		return state{Terminated: &corev1.ContainerStateTerminated{ExitCode: code, Reason: reason, Message: message}}
	}
	running, backoff := state{Running: &corev1.ContainerStateRunning{}}, waiting("CrashLoopBackOff", "back-off 10s")
	for name, c := range map[string]struct {
		container, podReason string
		now, last            state
		phase                driver.Phase
		reason               string
	}{
		"crash loop":            {mainContainer, "", backoff, ended(3, "Error", ""), driver.Failed, "exited with status 3"},
		"no such program":       {mainContainer, "", backoff, ended(128, "StartError", `exec: "x": not in $PATH`), driver.Failed, "could not start"},
		"runtime in trouble":    {mainContainer, "", backoff, ended(128, "StartError", "context deadline exceeded"), driver.Starting, "deadline exceeded"},
		"no such image":         {mainContainer, "", waiting("ErrImagePull", "redis:70: not found"), state{}, driver.Failed, "not found"},
		"registry down":         {mainContainer, "", waiting("ErrImagePull", "i/o timeout"), state{}, driver.Starting, "i/o timeout"},
		"failed setup":          {setupContainer, "", running, ended(4, "Error", ""), driver.Failed, "setup exited with status 4"},
		"setup after a reboot":  {setupContainer, "", running, ended(0, "Completed", ""), driver.Starting, ""},
		"reboot during setup":   {setupContainer, "", running, ended(255, "Unknown", ""), driver.Starting, "lost by its node"},
		"eviction during setup": {setupContainer, "Evicted", ended(137, "Error", ""), state{}, driver.Starting, "Evicted"},
	} {
		pod := &corev1.Pod{Status: corev1.PodStatus{Reason: c.podReason}}
		statuses := []corev1.ContainerStatus{{Name: c.container, RestartCount: 2, State: c.now, LastTerminationState: c.last}}
		if c.container == setupContainer {
			pod.Status.InitContainerStatuses = statuses
		} else {
			pod.Status.ContainerStatuses = statuses
		}
		if got, reason := computePhase(pod, &rollingupdate.CrashCounter{}, time.Now()); got != c.phase || !strings.Contains(reason, c.reason) {
			t.Errorf("%s: %s (%s), want %s (%s)", name, got, reason, c.phase, c.reason)
		}
	}
}

func TestMinReadyTimeAllowsForTruncatedStartTime(t *testing.T) {
	startedAt := time.Unix(100, 999e6)
	running := &corev1.ContainerStateRunning{StartedAt: metav1.NewTime(startedAt.Truncate(time.Second))}
	pod := &corev1.Pod{
		Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: mainContainer}}},
		Status: corev1.PodStatus{
			Conditions:        []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}},
			ContainerStatuses: []corev1.ContainerStatus{{Name: mainContainer, State: corev1.ContainerState{Running: running}}},
		},
	}
	phaseAfter := func(uptime time.Duration) driver.Phase {
		actual, _ := computePhase(pod, &rollingupdate.CrashCounter{}, startedAt.Add(uptime))
		return actual
	}
	assert.Equal(t, driver.Starting, phaseAfter(rollingupdate.MinReadyTime))
	assert.Equal(t, driver.Ready, phaseAfter(rollingupdate.MinReadyTime+statusUncertainty))
	pod.Spec.Containers[0].ReadinessProbe = &corev1.Probe{}
	assert.Equal(t, driver.Ready, phaseAfter(0), "with a check")
}
