package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/types"

	"github.com/regent-cp/regent/internal/testserver"
	"github.com/regent-cp/regent/internal/testserver/kubetest"
	"github.com/regent-cp/regent/model"
	"github.com/regent-cp/regent/test/harness"
)

func TestServiceOnKubernetes(t *testing.T) {
	t.Parallel()
	cluster := kubetest.Start(t)
	ns := cluster.NewNamespace(t)
	link := ns.NewFaultProxy(t)
	c := harness.NewCluster(t, nil).NewController("solo")
	c.Config.Locations = append(c.Config.Locations, fmt.Sprintf("{name: prod, kubernetes: {kubeconfig: %q}}", link.Kubeconfig))
	c.Config.Monitoring["health_expiry"] = "3s"
	c.Start()
	c.AwaitHealthy()

	const ref, path = "prod/service/counter", "/v1/instances/prod/service/counter"
	const counting = `command=echo >> "$DATA_DIR/runs"; echo "run $(wc -l < "$DATA_DIR/runs")"; exec sleep 600`
	awaitRun := func(n int) {
		t.Helper()
		testserver.WaitUntil(t, fmt.Sprint("run ", n, " has started"), func() bool {
			return c.Do(http.MethodGet, path+"/logs", "").Body == fmt.Sprintln("run", n)
		})
		c.AwaitState(ref, model.StateRunning)
	}
	refused := func(want string, args ...string) {
		t.Helper()
		if r := harness.Run(t, c.Command(args...)); r.ExitCode != 1 || !strings.Contains(r.Stderr, want) {
			t.Fatalf("%v gave %+v, want %q", args, r, want)
		}
	}
	refused("names no image", "create", ref, counting)
	c.CLI("create", ref, counting, "check=none", "image=debian")
	awaitRun(1)
	refused("cannot grow", "set", ref, "disk_mb=2048")

	set := "/apis/apps/v1/namespaces/" + ns.Name + "/statefulsets/" + ns.Pods(t)[0].OwnerReferences[0].Name
	cluster.Patch(t, types.MergePatchType, set, `{"spec": {"updateStrategy": {"type": "RollingUpdate"}}}`)
	testserver.WaitUntil(t, "the edit is undone", func() bool {
		body, _ := cluster.Admin.Get().AbsPath(set).DoRaw(t.Context())
		return strings.Contains(string(body), `"type":"OnDelete"`)
	})
	if err := cluster.Admin.Delete().AbsPath(set).Param("propagationPolicy", "Foreground").Do(t.Context()).Error(); err != nil {
		t.Fatal(err)
	}
	awaitRun(2)

	refused("ImagePullBackOff", "set", ref, "image="+kubetest.MissingImage)
	awaitRun(3)

	pod := ns.Pods(t)[0].UID
	link.Cut()
	c.AwaitState(ref, model.StateUnknown)
	testserver.WaitUntil(t, "the location is unhealthy", func() bool { return c.Probe("/is_healthy/prod") != nil })
	c.RunInstance("local/hello/web", "{}")
	link.Restore()
	c.AwaitHealthy()
	c.AwaitState(ref, model.StateRunning)
	if ns.Pods(t)[0].UID != pod {
		t.Error("the outage replaced the pod")
	}

	c.CLI("delete", ref)
	c.CLI("create", ref, counting, "check=none", "image=debian")
	awaitRun(4)

	c.CLI("create", "prod/service/greedy", counting, "image=debian", fmt.Sprint("memory_mb=", 2*kubetest.NodeMemoryMB), "--no-wait")
	c.AwaitInstance("prod/service/greedy", "gives the scheduler's reason", func(i model.Instance) bool {
		return strings.Contains(i.Status.Reason, "Insufficient memory")
	})
}
