package record

import (
	"slices"
	"time"

	"github.com/regent-cp/regent/internal/driver"
	"github.com/regent-cp/regent/model"
)

// Plan is what the leader has decided that an instance's engine should run.
// It is stored before the driver is called, so the next leader can finish or
// revert any change. An instance that has never run has none.
type Plan struct {
	// Serial is the commit that last changed Target or Stopped.
	Serial  uint64            `json:"serial"`
	Target  *WorkloadRevision `json:"target,omitempty"`
	Stopped bool              `json:"stopped,omitempty"`
	// Verified is true once every replica of Target has been ready.
	Verified bool `json:"proven,omitempty"`
	// Fallback is the last verified workload, kept while Target may still fail.
	Fallback *WorkloadRevision `json:"fallback,omitempty"`
	// Deadline is the time at which Target fails, unless another replica becomes ready.
	// After Verified is set, a crash loop before Deadline still fails Target.
	Deadline time.Time `json:"deadline,omitzero"`
	// Progress is the highest number of replicas of Target that have been ready at once.
	Progress int `json:"progress,omitempty"`
	// Draining is true while a replica that Target replaces is stopping.
	Draining bool `json:"draining,omitempty"`
	// Outgoing is the total that replicas of earlier targets reserve, where
	// that exceeds Target's, until the last of them has exited. Format 2.
	Outgoing model.Resources `json:"outgoing,omitzero"`
	// Incarnations is the highest incarnation assigned so far.
	Incarnations uint64 `json:"incarnations"`
	// Restart is the last Instance.Restart that the leader has applied.
	Restart uint64 `json:"restart,omitempty"`
	// Rejected is the change that was last reverted.
	Rejected *Rejection `json:"rejected,omitempty"`
	// Hold is set while the engine runs a workload of which the store has no record.
	Hold *Hold `json:"hold,omitempty"`
}

// WorkloadRevision is a workload with the secrets that it was started with.
type WorkloadRevision struct {
	driver.WorkloadVersion
	Workload *model.Workload   `json:"workload"`
	Secrets  map[string]Secret `json:"secrets,omitempty"`
}

// Rejection prevents a retry of the workload that has Hash.
type Rejection struct {
	Hash   string `json:"hash"`
	Reason string `json:"reason"`
	// Output is the masked replica output that belongs to Reason. Format 2.
	Output string `json:"output,omitempty"`
}

// NewRejection returns the Rejection of a workload's hash, as it is stored in a store format.
func NewRejection(hash string, reason Reason, format int) *Rejection {
	if format < 2 {
		return &Rejection{Hash: hash, Reason: reason.Format(true)}
	}
	return &Rejection{Hash: hash, Reason: reason.Message, Output: reason.Output}
}

// Hold blocks changes to a deployment until Instance.Revision differs from Revision.
type Hold struct {
	Revision uint64 `json:"revision"`
	Reason   string `json:"reason"`
}

// ServingRevision returns the workload that serves until another is verified. It
// returns nil if there is none, or if the plan has a Hold.
func (p *Plan) ServingRevision() *WorkloadRevision {
	switch {
	case p == nil || p.Hold != nil:
		return nil
	case !p.Verified && p.Fallback != nil:
		return p.Fallback
	}
	return p.Target
}

// ExpectedReplicaCount returns the number of replicas that the plan asks for.
func (p *Plan) ExpectedReplicaCount() int {
	if p.Target == nil || p.Stopped {
		return 0
	}
	return p.Target.Workload.Replicas
}

// AllowsWorkload reports whether the next replica of inst may run the workload that has
// this hash. If not, it runs Target.
func (p *Plan) AllowsWorkload(inst *Instance, hash string) bool {
	switch {
	case p.Target == nil || hash == p.Target.Hash || inst.Restart != p.Restart:
		return true
	case p.Rejected != nil && p.Rejected.Hash == hash:
		return false
	}
	return p.Stopped || inst.Spec.Updates != model.UpdatesManual
}

// ListRevisions returns those of Target and Fallback that are not nil.
func (p *Plan) ListRevisions() []*WorkloadRevision {
	if p == nil {
		return nil
	}
	return slices.DeleteFunc([]*WorkloadRevision{p.Target, p.Fallback}, func(a *WorkloadRevision) bool { return a == nil })
}

// FindRevision returns the one of ListRevisions that has hash, or nil.
func (p *Plan) FindRevision(hash string) *WorkloadRevision {
	for _, a := range p.ListRevisions() {
		if a.Hash == hash {
			return a
		}
	}
	return nil
}
