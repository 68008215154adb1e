package nomad

import (
	"github.com/regent-cp/regent/internal/driver"
	"github.com/regent-cp/regent/model"
)

// The ids in testdata/exec-job-0.1.0.json.
const (
	fixtureCluster  = "fixturecluster"
	fixtureInstance = "fixtureinstance"
	fixtureStorage  = "fixturestorage"
)

// newFixtureDeployment returns the deployment for which release 0.1.0 registered
// testdata/exec-job-0.1.0.json. With the privileges of that release, it stores its
// data in a directory that only root can enter.
func newFixtureDeployment() *driver.Deployment {
	dep := withSecret(newScriptDeployment(`
		if [ "$(id -g)" = 0 ]; then mkdir -p "$DATA/root" && : >"$DATA/root/starts" && chown -R 0:0 "$DATA/root" && chmod -R go= "$DATA/root"; fi
		id -g >>"$DATA/root/starts"
		echo "$KEY $PRICE $(cat "$1") gids:" $(cat "$DATA/root/starts")`, ref(model.RefFile, "conf")), "1", "secret")
	dep.ID, dep.Storage = fixtureInstance, fixtureStorage
	w := dep.Workload
	w.Replicas, w.Setup = 3, literalArgs("true")
	w.Env["DATA"], w.Env["PRICE"] = ref(model.RefVolume, "data"), model.Literal("$5")
	w.Files = map[string]model.Text{"conf": model.Literal("file")}
	w.Volumes = map[string]model.Volume{"data": {Class: model.VolumeLocal, SizeMB: 1}}
	dep.Serial, dep.Hash = 1, w.Hash()
	return dep
}
