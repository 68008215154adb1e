package kubernetes

import (
	"cmp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/regent-cp/regent/internal/driver"
	"github.com/regent-cp/regent/internal/driver/rollingupdate"
)

// statusUncertainty is added to rollingupdate.MinReadyTime. A container's start time is
// truncated to a second, and kubelet takes up to another second to notice an exit.
const statusUncertainty = 2 * time.Second

func findCondition(pod *corev1.Pod, kind corev1.PodConditionType) corev1.PodCondition {
	for _, c := range pod.Status.Conditions {
		if c.Type == kind {
			return c
		}
	}
	return corev1.PodCondition{}
}

// findActiveContainer returns the status of the setup container until it has succeeded, then that of the main container.
func findActiveContainer(pod *corev1.Pod) corev1.ContainerStatus {
	for _, c := range pod.Status.InitContainerStatuses {
		if done := c.State.Terminated; c.Name == setupContainer && (done == nil || done.ExitCode != 0) {
			return c
		}
	}
	for _, c := range pod.Status.ContainerStatuses {
		if c.Name == mainContainer {
			return c
		}
	}
	return corev1.ContainerStatus{Name: mainContainer}
}

// computePhase returns Failed only for errors of the workload, and not for those of its node or registry.
// It records the state of the main container in crashes, which belongs to pod.
func computePhase(pod *corev1.Pod, crashes *rollingupdate.CrashCounter, now time.Time) (_ driver.Phase, reason string) {
	if pod.DeletionTimestamp != nil {
		return driver.Stopping, ""
	}
	process := describeProcess(pod, now)
	crashes.Observe(process, now)
	c := findActiveContainer(pod)
	exit := cmp.Or(c.State.Terminated, c.LastTerminationState.Terminated)
	if c.Name == setupContainer && exit != nil && exit.ExitCode == 0 {
		exit = nil // It succeeded, and runs again because the node has restarted.
	}
	if exit != nil {
		reason = describeExit(c.Name, exit)
	}
	ready := findCondition(pod, corev1.PodReady).Status == corev1.ConditionTrue
	waiting := cmp.Or(c.State.Waiting, &corev1.ContainerStateWaiting{})
	crashed := exit != nil && isWorkloadExit(exit)
	switch {
	case !ready && pod.Status.Reason != "": // Such as an eviction, which kills whatever runs.
		return driver.Starting, formatReason(pod.Status.Reason, pod.Status.Message)
	case waiting.Reason == "InvalidImageName", driver.IsWorkloadError(waiting.Message):
		return driver.Failed, formatReason(waiting.Reason, waiting.Message)
	case crashed && (c.Name == setupContainer || crashes.IsCrashLoop()):
		return driver.Failed, reason
	case crashed && slices.Contains(startFailureReasons, exit.Reason) && !crashes.IsStable():
		return driver.Failed, reason
	case process.Ready:
		return driver.Ready, reason
	case waiting.Message != "" && waiting.Reason != "CrashLoopBackOff":
		return driver.Starting, formatReason(waiting.Reason, waiting.Message)
	case !ready && c.State.Running != nil && c.Name == mainContainer && timeUntilMinReady(pod, now) <= 0:
		return driver.Starting, cmp.Or(reason, "readiness check has not passed")
	}
	return driver.Starting, reason
}

// Kubelet's reasons for the end of a container that never ran, and of one that it lostContainerReasons, as in a reboot.
var (
	startFailureReasons  = []string{"StartError", "ContainerCannotRun"}
	lostContainerReasons = []string{"Unknown", "ContainerStatusUnknown"}
)

// isWorkloadExit reports whether the workload caused exit, and not the node or the container runtime.
func isWorkloadExit(exit *corev1.ContainerStateTerminated) bool {
	if slices.Contains(startFailureReasons, exit.Reason) {
		return driver.IsWorkloadError(exit.Message)
	}
	return !slices.Contains(lostContainerReasons, exit.Reason)
}

// describeProcess returns the state of the pod's main container, or the zero value during setup.
func describeProcess(pod *corev1.Pod, now time.Time) (state rollingupdate.ProcessState) {
	c := findActiveContainer(pod)
	if c.Name != mainContainer {
		return state
	}
	state.TotalCrashes, state.Uptime = int(c.RestartCount), computeUptime(c, now)
	state.Ready = findCondition(pod, corev1.PodReady).Status == corev1.ConditionTrue && timeUntilMinReady(pod, now) <= 0
	if exit := cmp.Or(c.State.Terminated, c.LastTerminationState.Terminated); exit != nil {
		if !exit.StartedAt.IsZero() && !slices.Contains(startFailureReasons, exit.Reason) {
			state.PreviousUptime = exit.FinishedAt.Sub(exit.StartedAt.Time)
		}
		if c.State.Running == nil { // RestartCount includes an exit only once the container has restarted.
			state.TotalCrashes++
		}
	}
	return state
}

// timeUntilMinReady returns how much longer a pod with no check must run to be ready.
// Kubernetes reports such a pod as ready at once, even if it is about to crash.
func timeUntilMinReady(pod *corev1.Pod, now time.Time) time.Duration {
	if !slices.ContainsFunc(pod.Spec.Containers, func(c corev1.Container) bool { return c.Name == mainContainer && c.ReadinessProbe == nil }) {
		return 0
	}
	return rollingupdate.MinReadyTime + statusUncertainty - computeUptime(findActiveContainer(pod), now)
}

func computeUptime(c corev1.ContainerStatus, now time.Time) time.Duration {
	if c.State.Running == nil {
		return 0
	}
	return now.Sub(c.State.Running.StartedAt.Time)
}

func describeExit(container string, exit *corev1.ContainerStateTerminated) string {
	reason := driver.FormatExit(int(exit.ExitCode))
	switch {
	case exit.Reason == "OOMKilled":
		reason = driver.OutOfMemory
	case slices.Contains(startFailureReasons, exit.Reason):
		reason = driver.FormatStartFailure(exit.Message)
	case slices.Contains(lostContainerReasons, exit.Reason):
		reason = "was lost by its node"
	}
	if container == setupContainer {
		return "setup " + reason
	}
	return reason
}

func formatReason(reason, message string) string {
	return strings.TrimSuffix(reason+": "+message, ": ")
}
