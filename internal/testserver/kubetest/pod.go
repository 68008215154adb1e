package kubetest

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"github.com/regent-cp/regent/internal/clock"
)

// MissingImage is the one image that cannot be pulled. All others are the test's own machine.
const MissingImage = "missing.invalid/image"

// crashBackoff replaces kubelet's backoff of 10 s and more.
const crashBackoff = time.Second

// pod runs a pod's containers as local processes, and reports as kubelet does.
type pod struct {
	node *node
	spec *corev1.Pod
	// ctx ends when the pod is deleted.
	ctx    context.Context
	cancel context.CancelFunc
	dir    string
	// bind replaces 0.0.0.0, which keeps the processes on loopback and their ports apart.
	bind   netip.Addr
	status corev1.PodStatus

	mu   sync.Mutex
	runs map[string][]*process
}

func newPod(n *node, spec *corev1.Pod) *pod {
	octet := func() byte { return byte(2 + rand.IntN(250)) }
	p := &pod{
		node: n, spec: spec, dir: filepath.Join(n.dir, "pods", string(spec.UID)), runs: map[string][]*process{},
		bind: netip.AddrFrom4([4]byte{127, octet(), octet(), octet()}),
	}
	p.ctx, p.cancel = context.WithCancel(n.ctx)
	return p
}

func (p *pod) runUntilDeleted() {
	if p.schedule() {
		p.status.HostIP, p.status.PodIP = NodeIP, fmt.Sprint("198.51.100.", p.bind.As4()[3])
		p.status.InitContainerStatuses = newWaitingStatuses(p.spec.Spec.InitContainers)
		p.status.ContainerStatuses = newWaitingStatuses(p.spec.Spec.Containers)
		for i := range p.spec.Spec.InitContainers {
			p.superviseContainer(&p.spec.Spec.InitContainers[i], &p.status.InitContainerStatuses[i], true)
		}
		p.superviseContainer(&p.spec.Spec.Containers[0], &p.status.ContainerStatuses[0], false)
	}
	<-p.ctx.Done()
	options := metav1.NewPreconditionDeleteOptions(string(p.spec.UID))
	options.GracePeriodSeconds = new(int64(0))
	p.node.api.Delete().Namespace(p.spec.Namespace).Resource("pods").Name(p.spec.Name).Body(options).Do(p.node.ctx)
	_ = os.RemoveAll(p.dir)
}

func newWaitingStatuses(containers []corev1.Container) (statuses []corev1.ContainerStatus) {
	for _, c := range containers {
		statuses = append(statuses, corev1.ContainerStatus{Name: c.Name, Image: c.Image, State: newWaitingState("ContainerCreating", "")})
	}
	return statuses
}

func newWaitingState(reason, message string) corev1.ContainerState {
	return corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: reason, Message: message}}
}

func (p *pod) schedule() bool {
	if p.spec.Spec.Containers[0].Resources.Requests.Memory().Value() > NodeMemoryMB<<20 {
		p.patchStatus(corev1.PodCondition{
			Type: corev1.PodScheduled, Status: corev1.ConditionFalse,
			Reason: corev1.PodReasonUnschedulable, Message: "0/1 nodes are available: 1 Insufficient memory.",
		})
		return false
	}
	return p.node.api.Post().Namespace(p.spec.Namespace).Resource("pods").Name(p.spec.Name).SubResource("binding").Body(&corev1.Binding{
		Name: p.spec.Name, UID: p.spec.UID, Target: corev1.ObjectReference{Kind: "Node", Name: NodeName},
	}).Do(p.node.ctx).Error() == nil
}

func (p *pod) patchStatus(conditions ...corev1.PodCondition) {
	p.status.Conditions = conditions
	patch, _ := json.Marshal(map[string]any{"metadata": map[string]types.UID{"uid": p.spec.UID}, "status": p.status})
	p.node.api.Patch(types.MergePatchType).Namespace(p.spec.Namespace).Resource("pods").Name(p.spec.Name).SubResource("status").Body(patch).Do(p.node.ctx)
}

func (p *pod) reportStatus() {
	ready := corev1.ConditionFalse
	if p.status.ContainerStatuses[0].Ready {
		ready = corev1.ConditionTrue
	}
	p.patchStatus(corev1.PodCondition{Type: corev1.PodScheduled, Status: corev1.ConditionTrue}, corev1.PodCondition{Type: corev1.PodReady, Status: ready})
}

// superviseContainer runs a container until the pod is deleted, or an init container until it succeeds.
func (p *pod) superviseContainer(c *corev1.Container, status *corev1.ContainerStatus, isInit bool) {
	for exits := 0; p.ctx.Err() == nil; {
		if c.Image == MissingImage {
			status.State = newWaitingState("ImagePullBackOff", fmt.Sprintf("Back-off pulling image %[1]q: ErrImagePull: %[1]s: not found", c.Image))
			p.reportStatus()
			<-p.ctx.Done()
			return
		}
		instance, err := p.prepareContainer(c)
		if err != nil {
			if status.State.Waiting == nil || status.State.Waiting.Message != err.Error() {
				status.State = newWaitingState("CreateContainerConfigError", err.Error())
				p.reportStatus()
			}
			clock.Sleep(p.ctx, 4*pollInterval)
			continue
		}
		status.RestartCount = int32(exits)
		exit := p.runContainer(instance, status, isInit)
		exits++
		status.Ready = false
		if isInit && exit.ExitCode == 0 || p.ctx.Err() != nil {
			status.State = corev1.ContainerState{Terminated: exit}
			p.reportStatus()
			return
		}
		status.LastTerminationState = corev1.ContainerState{Terminated: exit}
		if exits > 1 { // Like kubelet, it restarts at once the first time.
			status.State = newWaitingState("CrashLoopBackOff", "back-off restarting failed container")
			p.reportStatus()
			clock.Sleep(p.ctx, crashBackoff)
		}
	}
}

func (p *pod) runContainer(instance *container, status *corev1.ContainerStatus, isInit bool) *corev1.ContainerStateTerminated {
	exit := &corev1.ContainerStateTerminated{StartedAt: metav1.Now(), FinishedAt: metav1.Now()}
	run, err := instance.start()
	if err != nil {
		exit.ExitCode, exit.Reason, exit.Message = 128, "StartError", err.Error()
		return exit
	}
	p.mu.Lock()
	p.runs[instance.Name] = append(p.runs[instance.Name], run)
	p.mu.Unlock()
	if !isInit {
		p.status.Phase = corev1.PodRunning
	}
	status.State = corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: exit.StartedAt}}
	p.reportStatus()
	for ticks := 0; clock.Sleep(p.ctx, pollInterval) && run.Running(); ticks++ {
		if isInit || ticks%8 != 0 && (status.Ready || ticks > 40) {
			continue
		}
		if ready := instance.runProbe(p.ctx); ready != status.Ready {
			status.Ready = ready
			p.reportStatus()
		}
	}
	exit.ExitCode = instance.stop(p.node.ctx, run, time.Duration(*p.spec.Spec.TerminationGracePeriodSeconds)*time.Second)
	exit.FinishedAt = metav1.Now()
	return exit
}

// lastRun returns a container's latest process, or with previous its latest that has ended.
func (p *pod) lastRun(container string, previous bool) *process {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, run := range slices.Backward(p.runs[container]) {
		if !previous || !run.Running() {
			return run
		}
	}
	return nil
}

// prepareContainer fetches what a container refers to, and lays out its mounts below the pod's directory.
func (p *pod) prepareContainer(c *corev1.Container) (*container, error) {
	instance := &container{Container: c, pod: p, env: map[string]string{}}
	replacements := []string{"0.0.0.0", p.bind.String()}
	mounts := slices.SortedFunc(slices.Values(c.VolumeMounts), func(a, b corev1.VolumeMount) int { return len(b.MountPath) - len(a.MountPath) })
	for _, m := range mounts {
		replacements = append(replacements, m.MountPath, p.dir+m.MountPath)
	}
	instance.translatePaths = strings.NewReplacer(replacements...).Replace
	for _, v := range c.Env {
		switch from := v.ValueFrom; {
		case from == nil:
			instance.env[v.Name] = expandVariables(v.Value, instance.env)
		case from.FieldRef != nil:
			instance.env[v.Name] = p.spec.Labels[strings.Trim(strings.TrimPrefix(from.FieldRef.FieldPath, "metadata.labels"), "[']")]
		default:
			value, err := p.readSecret(from.SecretKeyRef.Name, from.SecretKeyRef.Key)
			if err != nil {
				return nil, err
			}
			instance.env[v.Name] = value
		}
	}
	for _, m := range mounts {
		if err := p.mount(instance, m); err != nil {
			return nil, err
		}
	}
	return instance, nil
}

func (p *pod) mount(instance *container, m corev1.VolumeMount) error {
	target := p.dir + m.MountPath
	if err := os.MkdirAll(filepath.Dir(target), 0o755); err != nil {
		return err
	}
	volume := p.spec.Spec.Volumes[slices.IndexFunc(p.spec.Spec.Volumes, func(v corev1.Volume) bool { return v.Name == m.Name })]
	switch {
	case volume.Secret != nil:
		content, err := p.readSecret(volume.Secret.SecretName, m.SubPath+expandVariables(m.SubPathExpr, instance.env))
		if err != nil {
			return err
		}
		return os.WriteFile(target, []byte(instance.translatePaths(content)), 0o600)
	case volume.PersistentVolumeClaim != nil:
		var claim corev1.PersistentVolumeClaim
		if err := p.get("persistentvolumeclaims", volume.PersistentVolumeClaim.ClaimName, &claim); err != nil {
			return err
		}
		_ = os.Remove(target) // An earlier container's link.
		return errors.Join(os.MkdirAll(p.node.claimDirectory(&claim), 0o755), os.Symlink(p.node.claimDirectory(&claim), target))
	}
	return os.MkdirAll(target, 0o700)
}

func (p *pod) readSecret(name, key string) (string, error) {
	var secret corev1.Secret
	if err := p.get("secrets", name, &secret); err != nil {
		return "", err
	}
	value, ok := secret.Data[key]
	if !ok {
		return "", fmt.Errorf("secret %s has no key %s", name, key)
	}
	return string(value), nil
}

func (p *pod) get(resource, name string, into runtime.Object) error {
	return p.node.api.Get().Namespace(p.spec.Namespace).Resource(resource).Name(name).Do(p.ctx).Into(into)
}
