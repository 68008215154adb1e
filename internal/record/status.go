package record

import (
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/regent-cp/regent/internal/store"
	"github.com/regent-cp/regent/model"
)

// Status is what the leader last observed of an instance. One that has never run has none.
type Status struct {
	model.InstanceStatus
	// Output and PendingOutput are the masked replica output that belongs to Reason and to PendingReason. Format 2.
	Output        string `json:"output,omitempty"`
	PendingOutput string `json:"pending_output,omitempty"`
	// Pin is the one that the status was computed with.
	Pin Pin `json:"pin"`
	// SuspensionSerial is the Suspension.Serial that the status was computed with. Format 2.
	SuspensionSerial uint64 `json:"suspension_serial,omitempty"`
	// EventCount counts the instance's events so far.
	EventCount uint64 `json:"events,omitempty"`
	// Serving is set while a ready replica runs a workload other than Plan.ServingRevision.
	Serving *ServingEndpoints `json:"reach,omitempty"`
	// RetainedPorts holds the ports that a host keeps for the replicas of a stopped instance. Format 2.
	RetainedPorts []int `json:"retained_ports,omitempty"`
}

// ListPorts returns the ports of the replicas' endpoints and RetainedPorts, sorted.
func (s *Status) ListPorts() []int {
	ports := slices.Clone(s.RetainedPorts)
	for _, replica := range s.Replicas {
		for _, address := range replica.Endpoints {
			_, portText, _ := net.SplitHostPort(address)
			if port, err := strconv.Atoi(portText); err == nil {
				ports = append(ports, port)
			}
		}
	}
	slices.Sort(ports)
	return slices.Compact(ports)
}

// ServingEndpoints is one of a plan's workloads, and the endpoints of the ready replicas that run it.
type ServingEndpoints struct {
	Hash      string              `json:"hash"`
	Endpoints map[string][]string `json:"endpoints,omitempty"`
}

// GetReason returns the reason for the state.
func (s *Status) GetReason() Reason { return NewReason(s.ReasonCode, s.Reason, s.Output) }

// GetPendingReason returns the reason for which a change is pending. Its code is Pending.
func (s *Status) GetPendingReason() Reason { return NewReason("", s.PendingReason, s.PendingOutput) }

// HasOutput reports whether either reason has replica output.
func (s *Status) HasOutput() bool {
	return s.GetReason().Output != "" || s.GetPendingReason().Output != ""
}

// SetReason sets the reason for the state.
func (s *Status) SetReason(r Reason) { s.ReasonCode, s.Reason, s.Output = r.Code, r.Message, r.Output }

// ToFormat returns the status as it is stored in a store format.
func (s Status) ToFormat(format int) Status {
	if format >= 2 {
		return s
	}
	s.InstanceStatus = s.ToDocument(true)
	s.ReasonCode, s.Output, s.PendingOutput = "", "", ""
	s.Replicas = slices.Clone(s.Replicas)
	for i := range s.Replicas {
		s.Replicas[i].Endpoints = nil
	}
	return s
}

// ToDocument returns the status as the API serves it, with or without replica output.
func (s Status) ToDocument(withOutput bool) model.InstanceStatus {
	s.Reason, s.PendingReason = s.GetReason().Format(withOutput), s.GetPendingReason().Format(withOutput)
	if s.Endpoints == nil {
		s.Endpoints = map[string][]string{}
	}
	if s.Replicas == nil {
		s.Replicas = []model.ReplicaStatus{}
	}
	return s.InstanceStatus
}

// GetStatus returns an instance's effective status. It derives the fields that follow
// from other records, so that an engine's outage, or an instance that never runs,
// costs no write per instance.
func GetStatus(v store.View, inst *Instance) Status {
	var s Status
	key := inst.Key()
	stored := Statuses.Get(v, key)
	switch {
	case stored != nil:
		s = *stored
		s.Settled = s.Settled && s.ObservedRevision == inst.Revision && s.Pin == inst.Pin &&
			s.SuspensionSerial == ValueOrZero(Suspensions.Get(v, key)).Serial
	case ShouldRun(v, inst) || inst.Adopted != 0:
		s.State = model.StateStarting
	default:
		s.State, s.ObservedRevision, s.Settled = model.StateStopped, inst.Revision, true
	}
	if inst.Deleting {
		s.State = model.StateDeleting
	}
	if location := Locations.Get(v, inst.Location); location != nil && !location.Reachable && (stored != nil || !s.Settled) {
		s.State, s.Settled = model.StateUnknown, true
		// The engine's error is no replica's output, so all of its lines are the message.
		s.SetReason(Reason{Code: model.ReasonLocationUnreachable, Message: strings.ReplaceAll(location.Reason, "\n", "; ")})
	}
	return s
}
