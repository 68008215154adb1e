package nomad

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/hashicorp/nomad/api"

	"github.com/regent-cp/regent/internal/driver"
)

// Running jobs carry these names, so they cannot change between releases.
const (
	jobPrefix    = "regent_"
	livePrefix   = "replica-"
	stagedPrefix = "next-"
	stoppedGroup = "stopped"
	removedGroup = "removed"
	mainPrefix   = "run-"
	setupTask    = "setup"
	secretsRoot  = "nomad/jobs/"
)

// Keys of metadata. A new key on the job would restart every replica.
const (
	metaLabel    = "regent_label"
	metaVersion  = "regent_version"
	metaVolumes  = "regent_volumes"
	metaRequires = "regent_requires"
)

func jobID(cluster, id string) string { return jobPrefix + cluster + "_" + id }

func parseJobID(job string) (cluster, id string, ok bool) {
	rest, ours := strings.CutPrefix(job, jobPrefix)
	cluster, id, ok = strings.Cut(rest, "_")
	return cluster, id, ours && ok
}

func liveGroupName(replica int) string { return livePrefix + strconv.Itoa(replica) }

func stagedGroupName(replica int) string { return stagedPrefix + strconv.Itoa(replica) }

func parseGroup(prefix, name string) (replica int, ok bool) {
	digits, found := strings.CutPrefix(name, prefix)
	replica, err := strconv.Atoi(digits)
	return replica, found && err == nil && replica >= 0
}

// mainTaskName encodes the workload version in the task's name: an allocation's events carry no metadata,
// and Nomad replaces an allocation whose task is renamed.
func mainTaskName(s driver.WorkloadVersion) string {
	return fmt.Sprintf("%s%d-%s", mainPrefix, s.Incarnation, s.Hash)
}

func parseMainTask(name string) (s driver.WorkloadVersion, ok bool) {
	rest, found := strings.CutPrefix(name, mainPrefix)
	digits, hash, _ := strings.Cut(rest, "-")
	incarnation, err := strconv.ParseUint(digits, 10, 64)
	return driver.WorkloadVersion{Hash: hash, Incarnation: incarnation}, found && err == nil
}

// findMainTask finds the task that runs the workload's command. A group that
// someone has edited may have none, and then the task is empty.
func findMainTask(g *api.TaskGroup) *api.Task {
	for _, task := range g.Tasks {
		if _, ok := parseMainTask(task.Name); ok {
			return task
		}
	}
	return &api.Task{}
}

// setupTaskName returns the name of the setup task for the task main. It also contains the workload
// version, so that its secrets are never overwritten.
func setupTaskName(main string) string { return setupTask + "-" + strings.TrimPrefix(main, mainPrefix) }

// secretsPrefix returns the path prefix of a job's Variables.
func secretsPrefix(job string) string { return secretsRoot + job + "/" }

// secretsPath is the one Variable that Nomad lets only this task read.
func secretsPath(job string, replica int, task string) string {
	return secretsPrefix(job) + liveGroupName(replica) + "/" + task
}

func epochPath(cluster string) string { return "regent/" + cluster + "/epoch" }

// storagePrefix has hyphens, since an ACL policy cannot name a volume with an underscore.
func storagePrefix(cluster, storage string) string { return "regent-" + cluster + "-" + storage + "-" }

func volumeName(cluster string, v driver.VolumeID, replica int) string {
	return storagePrefix(cluster, v.Storage) + strconv.Itoa(replica) + "-" + v.Name
}
