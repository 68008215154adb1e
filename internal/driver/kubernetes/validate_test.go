package kubernetes

import (
	"strings"
	"testing"

	"go.uber.org/zap"

	"github.com/regent-cp/regent/configs"
	"github.com/regent-cp/regent/internal/testserver"
	"github.com/regent-cp/regent/model"
)

func TestValidateWorkloadRejectsWhatKubernetesCannotRun(t *testing.T) {
	workload := func() *model.Workload {
		w := newScriptDeployment("").Workload
		w.Volumes = map[string]model.Volume{"data": {Class: model.VolumeLocal, SizeMB: 100}}
		return w
	}
	for want, change := range map[string]func(*model.Workload){
		"":                        func(w *model.Workload) { w.User, w.Volumes = "999:0", nil },
		"names no image":          func(w *model.Workload) { w.Image = "" },
		`"postgres" is not`:       func(w *model.Workload) { w.User = "postgres" },
		"cannot run as root":      func(w *model.Workload) { w.User = "0" },
		"reserved":                func(w *model.Workload) { w.Env[replicaVar] = nil },
		"${replica} in a check":   func(w *model.Workload) { w.Check = &model.Check{Command: []model.Text{ref(model.RefReplica, "")}} },
		"has the number 8080 too": func(w *model.Workload) { w.Ports["other"] = model.Port{Number: 1, Pinned: 8080} },
		"no shared storage":       func(w *model.Workload) { w.Volumes["pool"] = model.Volume{Class: model.VolumeShared} },
		"cannot add a local":      func(w *model.Workload) { w.Volumes["more"] = w.Volumes["data"] },
		"cannot grow":             func(w *model.Workload) { w.Volumes["data"] = model.Volume{Class: model.VolumeLocal, SizeMB: 101} },
		"cannot shrink":           func(w *model.Workload) { w.Volumes["data"] = model.Volume{Class: model.VolumeLocal, SizeMB: 99} },
		"a Kubernetes Secret holds": func(w *model.Workload) {
			w.Replicas, w.Files = 100, map[string]model.Text{"conf": append(model.Literal(strings.Repeat("x", 20_000)), ref(model.RefReplica, "")...)}
		},
	} {
		w := workload()
		change(w)
		err := new(Driver).ValidateWorkload(w, workload())
		if (err == nil) != (want == "") || err != nil && (model.CodeOf(err) != model.CodeInvalid || !strings.Contains(err.Error(), want)) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestEveryShippedFamilyIsValid(t *testing.T) {
	needed := map[string]map[string]model.Value{
		"hello":   {"image": model.StringValue("regent")},
		"service": {"image": model.StringValue("debian"), "command": model.StringValue("true")},
	}
	for name := range configs.Families() {
		if err := new(Driver).ValidateWorkload(renderShipped(t, name, needed[name]), nil); err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestWrongConfigNamesItsField(t *testing.T) {
	t.Setenv("KUBERNETES_SERVICE_HOST", "")
	empty := testserver.WriteFile(t, t.TempDir(), "kubeconfig", "")
	for want, config := range map[string]Config{
		"kubeconfig: required":   {},
		"kubeconfig: open":       {Kubeconfig: empty + ".missing"},
		"kubeconfig: " + empty:   {Kubeconfig: empty},
		"context: ":              {Context: "prod"},
		`service_type: "Ingress`: {ServiceType: "Ingress"},
	} {
		if _, err := New(config, zap.NewNop()); err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
