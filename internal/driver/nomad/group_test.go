package nomad

import (
	"encoding/json"
	"fmt"
	"net/url"
	"strings"
	"testing"

	"github.com/hashicorp/nomad/api"
	"github.com/stretchr/testify/require"

	"github.com/regent-cp/regent/internal/driver"
	"github.com/regent-cp/regent/model"
)

func buildGroup(t *testing.T, taskDriver string, dep *driver.Deployment) *api.TaskGroup {
	t.Helper()
	d := newDriver(t, Config{Address: "http://127.0.0.1:1", TaskDriver: taskDriver})
	owner, err := d.resolveUser(dep.Workload)
	require.NoError(t, err)
	return replicaSpec{Deployment: *dep, cfg: d.cfg, cluster: fixtureCluster, user: owner}.buildGroup()
}

func TestDockerImageCannotChooseUidOrGid(t *testing.T) {
	for user, expected := range map[string]string{"": "65534:65534", "999": "999:999", "999:5": "999:5"} {
		dep := newScriptDeployment("")
		dep.Workload.User, dep.Workload.Setup = user, literalArgs("true")
		for _, task := range buildGroup(t, Docker, dep).Tasks {
			if task.User != expected {
				t.Errorf("with user %q, task %s runs as %q, expected %q", user, task.Name, task.User, expected)
			}
		}
	}
}

func TestDockerRootIsRefusedUnlessTheInstanceHasIt(t *testing.T) {
	d := newDriver(t, Config{Address: "http://127.0.0.1:1", TaskDriver: Docker})
	root, unprivileged := newScriptDeployment("").Workload, newScriptDeployment("").Workload
	root.Image, root.User = "redis:7", "0"
	for previous, isRefused := range map[*model.Workload]bool{nil: true, unprivileged: true, root: false} {
		if err := d.ValidateWorkload(root, previous); (err != nil) != isRefused {
			t.Errorf("with the previous workload %+v, ValidateWorkload returned %v", previous, err)
		}
	}
}

func TestTooManyVariablesAreRefusedOnExec(t *testing.T) {
	d, w := newDriver(t, Config{Address: "http://127.0.0.1:1"}), newScriptDeployment("").Workload
	w.Env = map[string]model.Text{}
	for i := range 3000 {
		w.Env[fmt.Sprintf("VARIABLE_NUMBER_%04d", i)] = nil
		if len(w.Env) == 2000 {
			require.NoError(t, d.ValidateWorkload(w, nil))
		}
	}
	if err := d.ValidateWorkload(w, nil); !strings.HasPrefix(fmt.Sprint(err), "workload.env: ") {
		t.Errorf("ValidateWorkload returned %v for %d variables", err, len(w.Env))
	}
}

func TestNomadHasNothingToInterpolateInCheckPathOrHint(t *testing.T) {
	const text = "/${meta.secret}"
	dep := newScriptDeployment("")
	dep.Workload.Check = &model.Check{Port: "main", Path: text}
	dep.Workload.Requires = []model.Requirement{{Program: "sh", Hint: text}}
	group := buildGroup(t, Docker, dep)
	path, metadata := findMainTask(group).Services[0].Checks[0].Path, group.Meta[metaRequires]
	if strings.Contains(path+metadata, "${") {
		t.Errorf("Nomad would interpolate the path %q or the metadata %q", path, metadata)
	}
	var requirements []model.Requirement
	require.NoError(t, json.Unmarshal([]byte(metadata), &requirements))
	if decoded, err := url.PathUnescape(path); decoded != text || requirements[0].Hint != text {
		t.Errorf("the path decodes to %q (%v), and the hint to %q", decoded, err, requirements[0].Hint)
	}
}

func TestMissingEntrypointProgramNamesItsPackage(t *testing.T) {
	actual := buildInstallHint(buildGroup(t, Exec, newScriptDeployment("")), failure{}, "setpriv: not found\n")
	if !strings.Contains(actual, "setpriv is not installed") || !strings.Contains(actual, "util-linux") {
		t.Errorf("the hint is %q", actual)
	}
}
