package nomad

import (
	"fmt"
	"slices"
	"strings"

	"github.com/hashicorp/nomad/api"

	"github.com/regent-cp/regent/model"
)

// Nomad starts an exec task as nobody, but with gid 0, with its capabilities in
// the ambient set, and in a chroot that consists of hard links to the node's
// files. No task option changes the gid, so the task starts with a script that
// drops these privileges. Nothing that a tenant controls may affect that script,
// on the first start or on a restart in the same chroot.

// entrypointCapabilities are those that the entrypoint needs. The workload gets none.
var entrypointCapabilities = []string{"chown", "setgid", "setpcap"}

// entrypointRequirements are the node's programs that the entrypoint runs.
var entrypointRequirements = []model.Requirement{
	{Program: "setpriv", Hint: nodePackageHint("util-linux 2.33")},
	{Program: "env", Hint: nodePackageHint("coreutils 8.30")},
	{Program: "chmod", Hint: nodePackageHint("coreutils 8.30")},
	{Program: "chown", Hint: nodePackageHint("coreutils 8.30")},
	{Program: "find", Hint: nodePackageHint("findutils 4.6")},
}

func nodePackageHint(packageVersion string) string {
	return fmt.Sprintf("The Nomad node needs %s or later in its chroot_env, to drop the privileges of exec tasks.", packageVersion)
}

const (
	// envPrefix starts the name of each of the workload's variables until the
	// privileges are dropped, so that LD_PRELOAD or PATH has no effect before.
	envPrefix = "REGENT_ENV_"
	// maxEnvAssignmentBytes is below the kernel's limit of 128 KiB for one argument.
	maxEnvAssignmentBytes = 120 << 10
	// execWorkingDirectory is also the default HOME. The workload cannot write to "/".
	execWorkingDirectory = "/alloc/data"
	// restrictedExtraDiskMB is added to the ephemeral disk of a restricted group. An
	// allocation's events carry no config or metadata, so only the disk size
	// distinguishes it from an unrestricted allocation with the same workload version.
	restrictedExtraDiskMB = 1
)

// dropFailureMessage is the entrypoint's last line of output if setpriv or env is too old for its options.
const dropFailureMessage = "cannot drop privileges: the Nomad node needs setpriv from util-linux 2.33 and env from coreutils 8.30, or later"

// entrypointTemplate takes the checks for entrypointRequirements, nobody's id, and a
// test command that drops privileges. Its arguments are the command to run.
//
// Nomad sets the listed directories to mode 0777. A workload could then replace the
// programs and libraries that the next start runs (Nomad looks for the command
// in /local first), and redirect the files that Nomad writes as root. "/" is
// last, so it is mutable only until the first start has completed the loop.
//
// That first start also repairs the volumes, in which an unrestricted task may
// have left files of another uid. A directory is changed before find reads it.
const entrypointTemplate = `exec 2>&1
%[1]sis_mutable() { [ -O $1 ] || [ -w $1 ]; }
if is_mutable / && [ -d /volumes ]; then
	find /volumes -mindepth 1 ! -uid %[2]d \( -type d -execdir chown -h %[2]d:%[2]d {} \; -o -execdir chown -h %[2]d:%[2]d {} + \)
fi
for directory in /alloc/logs /alloc /local /private /secrets /; do
	if is_mutable $directory; then chown -h %[2]d $directory && chmod 755 $directory && chown -h 0:0 $directory; fi
	if is_mutable $directory; then echo "cannot make $directory read-only for the task"; exit 126; fi
done
%[3]s || { echo '` + dropFailureMessage + `'; exit 126; }
exec "$@"`

// buildUnprivilegedPrefix returns the arguments that run a following command in
// an exec task as nobody:nogroup, with no capabilities and no way to gain any.
// The command gets the variables in envNames, and none of the Nomad agent's.
//
// Allocation exec starts a process with the task's original privileges, so every
// command needs this prefix. For a task, envNames is listEnvNames(task). The
// command's first word must not contain "=".
func buildUnprivilegedPrefix(envNames []string) []string {
	capabilities := "-" + strings.Join(entrypointCapabilities, ",-")
	return []string{
		"setpriv", fmt.Sprint("--regid=", nobody), "--clear-groups", "--no-new-privs",
		"--inh-caps=" + capabilities, "--ambient-caps=" + capabilities, "--bounding-set=" + capabilities,
		// A change of gid clears the signal that ends the task if Nomad's executor dies.
		"--pdeathsig=keep",
		"env", "--ignore-environment", "--chdir=" + execWorkingDirectory, "-S", buildEnvAssignments(envNames),
	}
}

// buildEnvAssignments returns the argument of env -S that removes envPrefix from
// each name. env expands the references itself, so no value is in an argument list.
func buildEnvAssignments(envNames []string) string {
	assignments := []string{"--"}
	for _, name := range envNames {
		assignments = append(assignments, fmt.Sprintf("%s=${%s%[1]s}", name, envPrefix))
	}
	return strings.Join(assignments, " ")
}

// listEnvNames returns the sorted names of the workload's variables in a restricted task.
func listEnvNames(task *api.Task) []string {
	entries := sortedKeys(task.Env)
	for _, template := range task.Templates {
		if isEnvTemplate(template) {
			_, lines := splitEnvTemplate(template)
			entries = append(entries, lines...)
		}
	}
	var names []string
	for _, entry := range entries {
		if assignment, ok := strings.CutPrefix(entry, envPrefix); ok {
			name, _, _ := strings.Cut(assignment, "=")
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// hasExcessPrivileges reports whether group has an exec task that restrictGroup has not rewritten.
func hasExcessPrivileges(group *api.TaskGroup) bool {
	return slices.ContainsFunc(group.Tasks, func(task *api.Task) bool { return task.Driver == Exec && task.Config["cap_drop"] == nil })
}

// restrictGroup returns a copy of group whose exec tasks drop their privileges,
// or group itself if it has no excess privileges. It needs no workload, so it
// also rewrites a group that release 0.1.0 registered for an earlier workload version.
func restrictGroup(group *api.TaskGroup) *api.TaskGroup {
	if !hasExcessPrivileges(group) {
		return group
	}
	restricted := *group
	restricted.EphemeralDisk = &api.EphemeralDisk{SizeMB: new(*group.EphemeralDisk.SizeMB + restrictedExtraDiskMB)}
	restricted.Tasks = nil
	for _, task := range group.Tasks {
		restricted.AddTask(restrictTask(*task))
	}
	return &restricted
}

func restrictTask(task api.Task) *api.Task {
	env := map[string]string{"PATH": defaultPath}
	for name, value := range task.Env {
		env[envPrefix+name] = value
	}
	task.Env = env
	task.Templates = slices.Clone(task.Templates)
	for i, template := range task.Templates {
		if isEnvTemplate(template) {
			task.Templates[i] = restrictEnvTemplate(*template)
		}
	}

	testCommand := append(buildUnprivilegedPrefix(nil), "/bin/sh", "-c", ":")
	entrypoint := fmt.Sprintf(entrypointTemplate, buildProgramChecks(entrypointRequirements), nobody, strings.Join(testCommand, " "))
	var args []any // The type in which Nomad's API returns a list in a task's config.
	for _, arg := range append([]string{"-c", entrypoint, "regent"}, buildUnprivilegedPrefix(listEnvNames(&task))...) {
		args = append(args, configEscaper.Replace(arg))
	}
	originalArgs, _ := task.Config["args"].([]any)
	task.Config = map[string]any{
		"args":     slices.Concat(args, []any{task.Config["command"]}, originalArgs),
		"command":  "/bin/sh",
		"cap_drop": []string{"all"},
		"cap_add":  entrypointCapabilities,
		// All tenants have one uid, so only these namespaces separate their processes.
		"pid_mode": "private",
		"ipc_mode": "private",
	}
	return &task
}

// restrictEnvTemplate adds envPrefix to each name. It also assigns the rendered
// file to root, since Nomad reads it again after a restart of its agent.
func restrictEnvTemplate(template api.Template) *api.Template {
	body, lines := splitEnvTemplate(&template)
	for _, line := range lines {
		if strings.HasSuffix(line, "\n") {
			body += envPrefix
		}
		body += line
	}
	template.EmbeddedTmpl, template.Uid, template.Gid = &body, new(0), new(0)
	return &template
}

func isEnvTemplate(template *api.Template) bool { return template.Envvars != nil && *template.Envvars }

// splitEnvTemplate returns the action that opens the task's Variable, if any, and
// the lines after it. Each line that ends with a newline is from formatEnvTemplateLine.
func splitEnvTemplate(template *api.Template) (header string, lines []string) {
	body := *template.EmbeddedTmpl
	if readsVariable(template) {
		header = body[:strings.Index(body, "}}")+len("}}")]
	}
	return header, slices.Collect(strings.Lines(body[len(header):]))
}
