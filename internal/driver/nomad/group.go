package nomad

import (
	"encoding/json"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/regent-cp/regent/internal/driver"
	"github.com/regent-cp/regent/model"
)

const (
	checkInterval = time.Second // The least that Nomad allows.
	checkTimeout  = 2 * time.Second
	logFiles      = 2
	logFileMB     = 4
	defaultPath   = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
)

// replicaSpec holds the inputs of one replica's task group.
type replicaSpec struct {
	driver.Deployment
	cfg     Config
	cluster string
	index   int
	user    taskUser
	// hostPaths maps each volume's name to its directory on the node.
	hostPaths map[string]string
}

func (r replicaSpec) buildGroup() *api.TaskGroup {
	w := r.Workload
	g := &api.TaskGroup{
		Name:  new(liveGroupName(r.index)),
		Count: new(1),
		// Nomad's restart delay is constant. With no delay and a few attempts per interval, a crashed task restarts
		// at once and a crash loop is still rate limited.
		RestartPolicy: &api.RestartPolicy{Attempts: new(3), Interval: new(10 * time.Second), Delay: new(time.Duration(0)), Mode: new("delay")},
		ReschedulePolicy: &api.ReschedulePolicy{
			Unlimited: new(true), Delay: new(5 * time.Second), DelayFunction: new("exponential"), MaxDelay: new(time.Minute),
		},
		EphemeralDisk: &api.EphemeralDisk{SizeMB: new(8 * logFiles * logFileMB)},
		Networks:      r.buildNetworks(),
		Volumes:       map[string]*api.VolumeRequest{},
	}
	for name := range w.Volumes {
		g.Volumes[name] = &api.VolumeRequest{
			Name:           name,
			Type:           "host",
			Source:         volumeName(r.cluster, driver.VolumeID{Storage: r.Storage, Name: name}, r.index),
			AccessMode:     string(api.HostVolumeAccessModeSingleNodeWriter),
			AttachmentMode: string(api.HostVolumeAttachmentModeFilesystem),
		}
	}
	if len(w.Requires) > 0 {
		requires, _ := json.Marshal(w.Requires) // They hold only strings.
		// Nomad would interpolate node attributes into the metadata, which the task gets as a variable.
		g.Meta = map[string]string{metaRequires: strings.ReplaceAll(string(requires), "$", `\u0024`)}
	}
	main := mainTaskName(r.WorkloadVersion)
	g.AddTask(r.buildTask(main, w.Command))
	// On a group, a service that a restarted client cannot register at once would fail the running allocation.
	g.Tasks[0].Services = r.buildServices()
	if len(w.Setup) > 0 {
		g.AddTask(r.buildTask(setupTaskName(main), w.Setup).SetLifecycle(&api.TaskLifecycle{Hook: api.TaskLifecycleHookPrestart}))
	}
	return restrictGroup(g)
}

// newPlaceholderGroup is the only group of a job that runs nothing, since a job needs one.
func newPlaceholderGroup(name, taskDriver string) *api.TaskGroup {
	return api.NewTaskGroup(name, 0).AddTask(api.NewTask(name, taskDriver))
}

func (r replicaSpec) buildNetworks() []*api.NetworkResource {
	if len(r.Workload.Ports) == 0 {
		return nil
	}
	network := &api.NetworkResource{}
	for _, name := range sortedKeys(r.Workload.Ports) {
		port := api.Port{Label: name, Value: r.Workload.Ports[name].Pinned}
		if r.cfg.TaskDriver == Docker {
			port.To = r.Workload.Ports[name].Number
		}
		if port.Value == 0 {
			network.DynamicPorts = append(network.DynamicPorts, port)
		} else {
			network.ReservedPorts = append(network.ReservedPorts, port)
		}
	}
	return []*api.NetworkResource{network}
}

func (r replicaSpec) buildServices() []*api.Service {
	c := r.Workload.Check
	if c == nil {
		return nil
	}
	check := api.ServiceCheck{Name: "ready", Type: "tcp", Interval: checkInterval, Timeout: checkTimeout}
	if c.Path != "" {
		// Nomad would interpolate node attributes and its agent's variables, and send them to the replica.
		check.Type, check.Path = "http", strings.ReplaceAll(c.Path, "${", "$%7B")
	}
	return []*api.Service{{Name: "regent-" + r.ID, Provider: "nomad", PortLabel: c.Port, Checks: []api.ServiceCheck{check}}}
}

func (r replicaSpec) buildTask(name string, command []model.Text) *api.Task {
	w := r.Workload
	t := &api.Task{
		Name:        name,
		Driver:      r.cfg.TaskDriver,
		User:        r.user.name,
		Config:      r.buildConfig(command),
		Env:         r.buildBaseEnv(),
		KillSignal:  w.Stop.Signal,
		KillTimeout: new(time.Duration(w.Stop.Timeout)),
		LogConfig:   &api.LogConfig{MaxFiles: new(logFiles), MaxFileSizeMB: new(logFileMB)},
		Resources: &api.Resources{
			CPU:      new(max(1, int(math.Round(w.Resources.CPU*float64(r.cfg.CoreMHz))))),
			MemoryMB: new(int(w.Resources.MemoryMB)),
		},
		// Nomad restarts a task when metadata that it inherits changes, so it inherits none.
		Meta: map[string]string{metaLabel: "-", metaVersion: "-", metaVolumes: "-"},
	}
	if r.cfg.TaskDriver == Docker {
		// Docker would take any id that is not given from the image's /etc/passwd, where it can be 0.
		t.User = fmt.Sprintf("%d:%d", *r.user.uid, *r.user.gid)
	}
	r.addEnv(t)
	r.addFiles(t)
	if r.cfg.TaskDriver != RawExec {
		for _, volume := range sortedKeys(w.Volumes) {
			t.VolumeMounts = append(t.VolumeMounts, &api.VolumeMount{Volume: &volume, Destination: new(r.volumePath(volume))})
		}
	}
	return t
}

// volumePath is where the replica sees a volume. raw_exec cannot mount one.
func (r replicaSpec) volumePath(name string) string {
	if r.cfg.TaskDriver == RawExec {
		return r.hostPaths[name]
	}
	return "/volumes/" + name
}

// buildConfig has the shape that Nomad's API asks for: each task driver has its own fields.
func (r replicaSpec) buildConfig(command []model.Text) map[string]any {
	args := make([]any, len(command))
	for i, arg := range command {
		args[i] = formatConfigValue(r.resolveSegments(arg))
	}
	if r.cfg.TaskDriver == Docker {
		return map[string]any{
			"image":        configEscaper.Replace(r.Workload.Image),
			"entrypoint":   args,
			"ports":        append([]string{}, sortedKeys(r.Workload.Ports)...),
			"cap_drop":     []string{"all"},
			"security_opt": []string{"no-new-privileges"},
		}
	}
	return map[string]any{
		"command": "/bin/sh",
		"args":    append([]any{"-c", configEscaper.Replace(r.buildLauncherScript()), "regent"}, args...),
	}
}

// buildLauncherScript returns the shell script that runs the command. Without it, Nomad would resolve the
// command on the agent's PATH, and log stdout and stderr separately.
func (r replicaSpec) buildLauncherScript() string {
	return "exec 2>&1\n" + `export PATH USER="${USER:-$(id -un)}"` + "\n" + buildProgramChecks(r.Workload.Requires) + `exec "$@"`
}

// buildProgramChecks returns lines of shell that exit if a required program is not on PATH.
func buildProgramChecks(requirements []model.Requirement) string {
	var lines strings.Builder
	for _, required := range requirements {
		fmt.Fprintf(&lines, "command -v %[1]s >/dev/null || { echo %[1]s: not found; exit %d; }\n", quoteShell(required.Program), exitNotFound)
	}
	return lines.String()
}

func (r replicaSpec) buildBaseEnv() map[string]string {
	env := map[string]string{"HOME": "${NOMAD_ALLOC_DIR}/data", "TMPDIR": "${NOMAD_ALLOC_DIR}/tmp", "LANG": "C.UTF-8"}
	if r.user.name != "" {
		env["USER"], _, _ = strings.Cut(r.user.name, ":")
	}
	if r.cfg.TaskDriver == Exec { // An image brings its own, and raw_exec has the agent's.
		env["PATH"] = defaultPath
	}
	return env
}

func (r replicaSpec) addEnv(t *api.Task) {
	var lines string
	var secret bool
	for _, name := range sortedKeys(r.Workload.Env) {
		segments := r.resolveSegments(r.Workload.Env[name])
		if value, ok := formatEnvValue(segments); ok {
			t.Env[name] = value
			continue
		}
		lines += formatEnvTemplateLine(name, segments)
		secret = secret || hasSecret(r.Workload.Env[name])
	}
	if lines != "" {
		r.addTemplate(t, "secrets/env", lines, secret).Envvars = new(true)
	}
}

func (r replicaSpec) addFiles(t *api.Task) {
	inMemory := 0
	for _, name := range sortedKeys(r.Workload.Files) {
		content := r.Workload.Files[name]
		directory, _ := selectFileDirectory(content)
		body := formatTemplate(r.resolveSegments(content))
		r.addTemplate(t, directory+"/files/"+name, body, hasSecret(content))
		if hasSecret(content) {
			inMemory += len(body)
		}
	}
	// The secrets directory holds 1 MiB unless it is given more.
	if inMemory > 512<<10 {
		t.Resources.SecretsMB = new(inMemory>>20 + 2)
	}
}

func (r replicaSpec) addTemplate(t *api.Task, path, body string, secret bool) *api.Template {
	if secret {
		body = fmt.Sprintf("%s%q }}%s{{ end }}", variableActionPrefix, secretsPath(jobID(r.cluster, r.ID), r.index, t.Name), body)
	}
	// A template that went on watching its Variable would kill the task in a long outage of the servers.
	template := &api.Template{
		DestPath: &path, EmbeddedTmpl: &body, Once: new(true), ChangeMode: new("noop"),
		Perms: new("0600"), Uid: r.user.uid, Gid: r.user.gid,
	}
	t.Templates = append(t.Templates, template)
	return template
}
