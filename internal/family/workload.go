package family

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"

	"github.com/regent-cp/regent/model"
)

// The defaults of a family's fields. The workload hash covers most of them, so changing one would restart instances
// on an upgrade.
const (
	defaultReplicas = "1"
	defaultCPU      = "0.5"
	defaultMemoryMB = "128"
	defaultSizeMB   = "1024"
	defaultSignal   = "SIGTERM"
	defaultTimeout  = "30s"
)

// workloadTemplate is a model.WorkloadTemplate compiled, with the outputs and the idle probe.
type workloadTemplate struct {
	image, user             template
	command, setup          []template
	env, files, ports       map[string]template
	envFrom                 template
	volumes                 map[string]volumeTemplate
	replicas, cpu, memoryMB template
	checkPort, checkPath    template
	checkCommand            []template
	signal, timeout         template
	outputs                 map[string]template
	idlePath                template
	idleHeaders             map[string]template
}

type volumeTemplate struct{ class, sizeMB template }

var headerName = nameRule{regexp.MustCompile(`^[A-Za-z0-9-]+$`), "use letters, digits and hyphens"}

func (c *compiler) compileWorkload() {
	w := &c.family.Workload
	c.workload = workloadTemplate{
		image:    c.compileTemplate("workload.image", w.Image, settingContext),
		user:     c.compileTemplate("workload.user", w.User, settingContext),
		command:  c.compileArgs("workload.command", w.Command),
		setup:    c.compileArgs("workload.setup", w.Setup),
		env:      c.compileTemplates("workload.env", w.Env, identifier, processContext),
		envFrom:  c.compileTemplate("workload.env_from", w.EnvFrom, mapContext),
		files:    c.compileTemplates("workload.files", w.Files, fileName, processContext),
		ports:    map[string]template{},
		volumes:  map[string]volumeTemplate{},
		replicas: c.compileNumber("workload.replicas", w.Replicas, defaultReplicas),
		cpu:      c.compileNumber("workload.resources.cpu", w.Resources.CPU, defaultCPU),
		memoryMB: c.compileNumber("workload.resources.memory_mb", w.Resources.MemoryMB, defaultMemoryMB),
		signal:   c.compileTemplate("workload.stop.signal", cmp.Or(w.Stop.Signal, defaultSignal), settingContext),
		timeout:  c.compileTemplate("workload.stop.timeout", cmp.Or(w.Stop.Timeout, defaultTimeout), settingContext),
		outputs:  c.compileTemplates("outputs", c.family.Outputs, plainName, outputContext),
	}
	if len(w.Command) == 0 {
		c.add("workload.command", "is required")
	}
	if w.EnvFrom != "" && (len(c.workload.envFrom.segments) != 1 || c.workload.envFrom.segments[0].part.Literal != "") {
		c.add("workload.env_from", "expected one expression, such as ${options.env}")
	}
	for name, number := range w.Ports {
		field := "workload.ports." + name
		c.addFromError(model.CheckName(field, name))
		c.workload.ports[name] = c.compileNumber(field, number, "0")
	}
	for name, v := range w.Volumes {
		field := "workload.volumes." + name
		c.addFromError(model.CheckName(field, name))
		c.workload.volumes[name] = volumeTemplate{
			class:  c.compileTemplate(field+".class", cmp.Or(v.Class, string(model.VolumeLocal)), settingContext),
			sizeMB: c.compileNumber(field+".size_mb", v.SizeMB, defaultSizeMB),
		}
	}
	if w.Check != nil {
		c.compileCheck(w.Check)
	}
	if c.family.Idle != nil {
		c.compileIdle(c.family.Idle)
	}
}

func (c *compiler) compileCheck(check *model.CheckTemplate) {
	if strings.HasPrefix(check.Port, "${ports.") {
		c.add("workload.check.port", "takes a port's name, so leave out ${ports. and }")
	} else {
		c.workload.checkPort = c.compileTemplate("workload.check.port", check.Port, settingContext)
	}
	c.workload.checkPath = c.compileTemplate("workload.check.path", check.Path, settingContext)
	c.workload.checkCommand = c.compileArgs("workload.check.command", check.Command)
	if check.Port == "" && (check.Path != "" || len(check.Command) == 0) {
		c.add("workload.check.port", "is required, unless the check is a command")
	}
}

func (c *compiler) compileIdle(idle *model.IdleTemplate) {
	c.workload.idlePath = c.compileTemplate("idle.path", cmp.Or(idle.Path, "/"), settingContext)
	c.workload.idleHeaders = c.compileTemplates("idle.headers", idle.Headers, headerName, headerContext)
	if message := describeUndeclared(c.fieldErrors, idle.Port, c.family.Workload.Ports); message != "" {
		c.add("idle.port", "%q %s", idle.Port, message)
	}
	if idle.Field == "" {
		c.add("idle.field", "is required")
	}
}

// commandLine matches a program with arguments, and not a path that has a space in it.
var commandLine = regexp.MustCompile(`^[\w.-]+ | -`)

func (c *compiler) compileArgs(field string, args model.Args) []template {
	templates := make([]template, len(args))
	for i, arg := range args {
		templates[i] = c.compileTemplate(fmt.Sprintf("%s.%d", field, i), arg, argumentContext)
	}
	if len(args) == 1 && commandLine.MatchString(templates[0].formatLiterals()) {
		c.add(field, "no shell splits a command at its spaces; write [program, argument], or [sh, -c, LINE]")
	}
	return templates
}

func (c *compiler) compileTemplates(field string, texts map[string]string, names nameRule, context templateContext) map[string]template {
	templates := make(map[string]template, len(texts))
	for name, text := range texts {
		c.addFromError(names.check(field+"."+name, name))
		templates[name] = c.compileTemplate(joinField(field, name), text, context)
	}
	return templates
}

func (c *compiler) compileNumber(field string, source model.Value, fallback string) template {
	switch value := parseValue(source).(type) {
	case nil:
		return c.compileTemplate(field, fallback, numberContext)
	case string:
		return c.compileTemplate(field, value, numberContext)
	}
	return template{field: field, segments: []segment{{part: model.Part{Literal: string(source)}}}}
}
