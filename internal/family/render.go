package family

import (
	"maps"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/regent-cp/regent/model"
)

// The limits on a rendered workload.
const (
	// MaxWorkloadSize is in bytes of JSON. The workload being tried and the
	// last good one must fit in one write to the store.
	MaxWorkloadSize = 48 << 10
	MaxReplicas     = 100

	maxCPU         = 4096
	maxMB          = 1 << 32
	maxPort        = 65535
	maxStopTimeout = 24 * time.Hour
	// firstFreePort is where numbering starts for ports that have no number in the family.
	firstFreePort = 8080
)

var signals = []string{"SIGTERM", "SIGINT", "SIGQUIT", "SIGHUP", "SIGUSR1", "SIGUSR2", "SIGWINCH", "SIGKILL"}

// Input has the fields of an instance that rendering reads.
type Input struct {
	Ref     model.Ref
	Engine  model.Engine
	Options map[string]model.Value
	// Values is what expressions see as location.values.
	Values map[string]model.Value
	// Secrets returns the version of each secret that the instance has.
	Secrets map[string]string
	// Ports returns the ports that the instance has pinned.
	Ports map[string]int
}

// Render checks an instance against the family's options and rules, and returns
// its workload. An error is a *model.Error that names the field.
func (c *Compiled) Render(in Input) (*model.Workload, error) {
	supplied, err := c.parseOptions(in.Options)
	if err != nil {
		return nil, err
	}
	r := renderer{family: c, in: &in, options: supplied}
	for name := range c.family.Secrets {
		if in.Secrets[name] == "" {
			r.add("secrets."+name, "is required")
		}
	}
	if violations := r.listRuleViolations(); len(r.fieldErrors)+len(violations) > 0 {
		return nil, append(r.fieldErrors, violations...).toError()
	}
	return r.renderWorkload()
}

// validateDefaults renders the values that do not depend on an instance, so that an invalid constant or default is
// rejected when the family is saved.
func (c *Compiled) validateDefaults() error {
	r := renderer{family: c, in: &Input{}, isPartial: true}
	// If the defaults violate a rule, users must override them, so they are never rendered.
	r.constantsOnly = len(r.listRuleViolations()) > 0
	_, err := r.renderWorkload()
	return err
}

func (r *renderer) listRuleViolations() (violations fieldErrors) {
	for _, rule := range r.family.rules {
		value, ok := r.evaluateExpression(rule.check)
		if isSatisfied, isBool := value.(bool); ok && !isBool {
			r.addExpressionError(rule.check, "the result is not true or false")
		} else if ok && !isSatisfied {
			violations = append(violations, rule.violation)
		}
	}
	return violations
}

func (r *renderer) renderWorkload() (*model.Workload, error) {
	t := &r.family.workload
	w := &model.Workload{Requires: r.family.family.Requires}
	w.Image, _ = r.renderSetting(t.image)
	w.User, _ = r.renderSetting(t.user)
	w.Setup, _ = r.renderArgs(t.setup)
	var known bool
	if w.Command, known = r.renderArgs(t.command); known && w.Command == nil {
		r.add("workload.command", "names no program")
	}
	w.Env, w.Files, w.Outputs = r.renderEnv(), r.renderTexts(t.files), r.renderTexts(t.outputs)
	w.Ports, w.Volumes = r.renderPorts(), r.renderVolumes()
	w.Replicas = int(r.renderInteger(t.replicas, 1, MaxReplicas))
	w.Resources = model.Resources{CPU: r.renderNumber(t.cpu, 0.001, maxCPU), MemoryMB: r.renderInteger(t.memoryMB, 1, maxMB)}
	w.Check, w.Stop, w.Idle = r.renderCheck(), r.renderStop(), r.renderIdleProbe()
	w.Secrets = r.collectSecretVersions(w.Env, w.Files)
	// JSON encodes a byte as at most six, so only a large workload needs to be measured.
	if r.size > MaxWorkloadSize || r.size > MaxWorkloadSize/8 && len(encodeValue(w)) > MaxWorkloadSize {
		r.add("workload", "renders to more than %d KiB", MaxWorkloadSize>>10)
	}
	if err := r.toError(); err != nil {
		return nil, err
	}
	return w, nil
}

func (r *renderer) renderEnv() map[string]model.Text {
	t := &r.family.workload
	env := r.renderTexts(t.env)
	set := func(field, name string, text model.Text) {
		if _, taken := env[name]; taken {
			r.add(field, "the variable %s is set already", name)
		}
		if env == nil {
			env = map[string]model.Text{}
		}
		env[name], r.size = text, r.size+len(name)+partSize
	}
	if e := t.envFrom.getSoleExpression(); e != nil {
		value, ok := r.evaluateExpression(e)
		variables, isMap := value.(map[string]any)
		if ok && !isMap {
			r.addExpressionError(e, "the result is not a map")
		}
		field := e.field
		if len(e.options) == 1 {
			field = "options." + e.options[0]
		}
		for name, value := range variables {
			if r.size > MaxWorkloadSize {
				break
			}
			r.addFromError(identifier.check(field+"."+name, name))
			text, _ := r.formatResult(e, value)
			set(field+"."+name, name, model.Literal(text))
		}
	}
	if r.family.family.Workload.EnvSecrets {
		for name := range r.in.Secrets {
			if r.family.patterns[name] == nil && r.family.AllowsSecret(name) {
				set("secrets."+name, name, model.Text{{Ref: model.RefSecret, Name: name}})
			}
		}
	}
	return env
}

func (r *renderer) collectSecretVersions(groups ...map[string]model.Text) (versions map[string]string) {
	for _, texts := range groups {
		for _, text := range texts {
			for _, p := range text {
				if p.Ref != model.RefSecret {
					continue
				}
				if versions == nil {
					versions = map[string]string{}
				}
				versions[p.Name] = r.in.Secrets[p.Name]
			}
		}
	}
	return versions
}

func (r *renderer) renderPorts() map[string]model.Port {
	templates := r.family.workload.ports
	pinned := map[int]string{}
	for _, name := range slices.Sorted(maps.Keys(r.in.Ports)) {
		switch number, message := r.in.Ports[name], describeUndeclared(r.fieldErrors, name, templates); {
		case message != "":
			r.add("ports."+name, "%s", message)
		case number < 1 || number > maxPort:
			r.add("ports."+name, "%d is not between 1 and %d", number, maxPort)
		case pinned[number] != "":
			r.add("ports."+name, "%d is taken by port %s", number, pinned[number])
		default:
			pinned[number] = name
		}
	}
	if len(templates) == 0 {
		return nil
	}
	ports, owners := make(map[string]model.Port, len(templates)), map[int]string{}
	names := slices.Sorted(maps.Keys(templates))
	for _, name := range names {
		number := int(r.renderInteger(templates[name], 0, maxPort))
		if number != 0 && owners[number] != "" {
			r.add(templates[name].field, "%d is taken by port %s", number, owners[number])
		}
		ports[name], owners[number] = model.Port{Number: number, Pinned: r.in.Ports[name]}, name
	}
	free := firstFreePort
	for _, name := range names {
		for ports[name].Number == 0 {
			if owners[free] == "" {
				ports[name] = model.Port{Number: free, Pinned: r.in.Ports[name]}
			}
			free++
		}
	}
	return ports
}

func (r *renderer) renderVolumes() map[string]model.Volume {
	templates := r.family.workload.volumes
	if len(templates) == 0 {
		return nil
	}
	volumes := make(map[string]model.Volume, len(templates))
	for name, t := range templates {
		text, ok := r.renderSetting(t.class)
		class := model.VolumeClass(text)
		if ok && class != model.VolumeLocal && class != model.VolumeShared {
			r.add(t.class.field, "%.40q is neither local nor shared", text)
		}
		volumes[name] = model.Volume{Class: class, SizeMB: r.renderInteger(t.sizeMB, 1, maxMB)}
	}
	return volumes
}

// renderCheck returns nil if both port and command render empty, so that an option can disable the check.
func (r *renderer) renderCheck() *model.Check {
	t := &r.family.workload
	port, _ := r.renderSetting(t.checkPort)
	command, _ := r.renderArgs(t.checkCommand)
	check := model.Check{Port: port, Path: r.renderURLPath(t.checkPath), Command: command}
	if port == "" && check.Command == nil {
		return nil
	}
	if message := describeUndeclared(r.fieldErrors, port, t.ports); port != "" && message != "" {
		r.add(t.checkPort.field, "%.70q %s", port, message)
	}
	return &check
}

// renderURLPath requires a leading slash, without which the path could change the URL's host.
func (r *renderer) renderURLPath(t template) string {
	path, _ := r.renderSetting(t)
	if path == "" {
		return ""
	}
	if _, err := url.ParseRequestURI(path); err != nil || path[0] != '/' || strings.Contains(path, " ") {
		r.add(t.field, "%.70q is not a URL path such as /health", path)
	}
	return path
}

func (r *renderer) renderStop() (stop model.Stop) {
	t := &r.family.workload
	var ok bool
	if stop.Signal, ok = r.renderSetting(t.signal); ok && !slices.Contains(signals, stop.Signal) {
		r.add(t.signal.field, "%.40q is not a signal that Regent sends%s", stop.Signal, r.suggestName(stop.Signal, slices.Values(signals)))
	}
	if timeout, ok := r.renderSetting(t.timeout); ok {
		if err := stop.Timeout.UnmarshalText([]byte(timeout)); err != nil {
			r.add(t.timeout.field, "%.200v", err)
		} else if time.Duration(stop.Timeout) > maxStopTimeout {
			r.add(t.timeout.field, "%s is longer than %s", stop.Timeout, maxStopTimeout)
		}
	}
	return stop
}

func (r *renderer) renderIdleProbe() *model.IdleProbe {
	idle, t := r.family.family.Idle, &r.family.workload
	if idle == nil {
		return nil
	}
	return &model.IdleProbe{Port: idle.Port, Path: r.renderURLPath(t.idlePath), Headers: r.renderTexts(t.idleHeaders), Field: idle.Field}
}
