package kubernetes

import (
	"fmt"
	"maps"
	"math"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	quantity "k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/regent-cp/regent/internal/driver"
	"github.com/regent-cp/regent/model"
)

const (
	mainContainer  = "main"
	setupContainer = "setup"
)

// buildPodTemplate meets the Restricted pod security standard.
func buildPodTemplate(cluster string, d driver.Deployment, secret string) corev1.PodTemplateSpec {
	w := d.Workload
	uid, gid, _ := resolveUser(w.User) // ValidateWorkload has rejected an invalid user.
	volumes, mounts := buildVolumes(d, secret)
	base := corev1.Container{
		Image:        w.Image,
		Env:          buildEnv(w, secret),
		VolumeMounts: mounts,
		Resources:    buildResources(w.Resources),
		SecurityContext: &corev1.SecurityContext{
			AllowPrivilegeEscalation: new(false),
			Capabilities:             &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
		},
	}
	pod := corev1.PodSpec{
		Volumes:                       volumes,
		AutomountServiceAccountToken:  new(false),
		EnableServiceLinks:            new(false),
		TerminationGracePeriodSeconds: new(max(1, int64(math.Ceil(time.Duration(w.Stop.Timeout).Seconds())))),
		SecurityContext: &corev1.PodSecurityContext{
			RunAsNonRoot: new(true), RunAsUser: &uid, RunAsGroup: &gid, FSGroup: &gid,
			// Otherwise every mount loosens the mode of a data directory, which Postgres rejects.
			FSGroupChangePolicy: new(corev1.FSGroupChangeOnRootMismatch),
			SeccompProfile:      &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
		},
	}
	if len(w.Setup) > 0 {
		setup := base
		setup.Name, setup.Command = setupContainer, interpolateAll(w, w.Setup)
		pod.InitContainers = []corev1.Container{setup}
	}
	main := base
	main.Name, main.Command = mainContainer, interpolateAll(w, w.Command)
	main.ReadinessProbe, main.Lifecycle = buildReadinessProbe(w), buildStopHook(w.Stop.Signal)
	for _, name := range sortedKeys(w.Ports) {
		number := portNumber(w.Ports[name])
		main.Ports = append(main.Ports, corev1.ContainerPort{Name: portName(name), ContainerPort: int32(number), Protocol: corev1.ProtocolTCP})
		if number < 1024 {
			pod.SecurityContext.Sysctls = []corev1.Sysctl{{Name: "net.ipv4.ip_unprivileged_port_start", Value: "0"}}
		}
	}
	pod.Containers = []corev1.Container{main}
	return corev1.PodTemplateSpec{
		Labels:      withOwnerLabels(deploymentSelector(cluster, d.ID), d.DeploymentMetadata),
		Annotations: buildAnnotations(podRecord{WorkloadVersion: d.WorkloadVersion, Ports: sortedKeys(w.Ports), Secret: secret}),
		Spec:        pod,
	}
}

// buildEnv puts the reserved variables first, since a variable can refer only to those before it.
func buildEnv(w *model.Workload, secret string) []corev1.EnvVar {
	env := []corev1.EnvVar{{Name: replicaVar, ValueFrom: &corev1.EnvVarSource{
		FieldRef: &corev1.ObjectFieldSelector{APIVersion: "v1", FieldPath: "metadata.labels['" + appsv1.PodIndexLabel + "']"},
	}}}
	for _, name := range listEnvSecrets(w) {
		env = append(env, corev1.EnvVar{Name: secretVar(name), ValueFrom: &corev1.EnvVarSource{
			SecretKeyRef: &corev1.SecretKeySelector{Name: secret, Key: secretKey(name)},
		}})
	}
	values := map[string]model.Text{
		"HOME": model.Literal(homePath), "TMPDIR": model.Literal(tmpPath),
		"USER": model.Literal(userName), "LANG": model.Literal("C.UTF-8"),
	}
	maps.Copy(values, w.Env)
	for _, name := range sortedKeys(values) {
		env = append(env, corev1.EnvVar{Name: name, Value: interpolate(w, values[name])})
	}
	return env
}

func buildVolumes(d driver.Deployment, secret string) ([]corev1.Volume, []corev1.VolumeMount) {
	scratch := corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}
	volumes := []corev1.Volume{
		{Name: "home", VolumeSource: scratch},
		{Name: "tmp", VolumeSource: scratch},
		{Name: "files", Secret: &corev1.SecretVolumeSource{SecretName: secret, DefaultMode: new(int32(0o440))}},
	}
	mounts := []corev1.VolumeMount{
		{Name: "home", MountPath: homePath},
		{Name: "tmp", MountPath: tmpPath},
		{Name: "files", MountPath: "/etc/passwd", SubPath: "passwd", ReadOnly: true},
		{Name: "files", MountPath: "/etc/group", SubPath: "group", ReadOnly: true},
	}
	w := d.Workload
	for _, name := range sortedKeys(w.Files) {
		mount := corev1.VolumeMount{Name: "files", MountPath: filesPath + name, SubPath: fileKey(name), ReadOnly: true}
		if usesReplica(w.Files[name]) {
			mount.SubPath, mount.SubPathExpr = "", fileKey(name)+".$("+replicaVar+")"
		}
		mounts = append(mounts, mount)
	}
	for _, name := range sortedKeys(w.Volumes) {
		mounts = append(mounts, corev1.VolumeMount{Name: podVolumeName(name), MountPath: volumesPath + name})
		if w.Volumes[name].Class == model.VolumeShared {
			volumes = append(volumes, corev1.Volume{Name: podVolumeName(name),
				PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: sharedClaimName(d.Storage, name)}})
		}
	}
	return volumes, mounts
}

func buildResources(r model.Resources) corev1.ResourceRequirements {
	list := corev1.ResourceList{
		corev1.ResourceCPU:    *quantity.NewMilliQuantity(max(1, int64(math.Round(r.CPU*1000))), quantity.DecimalSI),
		corev1.ResourceMemory: newMebibyteQuantity(r.MemoryMB),
	}
	return corev1.ResourceRequirements{Requests: list, Limits: list}
}

func newMebibyteQuantity(n int64) quantity.Quantity {
	return *quantity.NewQuantity(n<<20, quantity.BinarySI)
}

func buildReadinessProbe(w *model.Workload) *corev1.Probe {
	if w.Check == nil {
		return nil
	}
	p := &corev1.Probe{PeriodSeconds: 2, TimeoutSeconds: 5}
	switch port := intstr.FromInt32(int32(portNumber(w.Ports[w.Check.Port]))); {
	case len(w.Check.Command) > 0:
		p.Exec = &corev1.ExecAction{Command: interpolateAll(w, w.Check.Command)}
	case w.Check.Path != "":
		p.HTTPGet = &corev1.HTTPGetAction{Port: port, Path: w.Check.Path}
	default:
		p.TCPSocket = &corev1.TCPSocketAction{Port: port}
	}
	return p
}

// buildStopHook sends a signal other than SIGTERM, then waits, because kubelet
// sends its own as soon as the hook returns.
func buildStopHook(signal string) *corev1.Lifecycle {
	name := strings.TrimPrefix(signal, "SIG")
	if name == "" || name == "TERM" {
		return nil
	}
	script := fmt.Sprintf("kill -s %s 1; while kill -0 1; do sleep 1; done", name)
	return &corev1.Lifecycle{PreStop: &corev1.LifecycleHandler{Exec: &corev1.ExecAction{Command: []string{"/bin/sh", "-c", script}}}}
}
