package consul

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/consul/api"
	"go.uber.org/zap"

	"github.com/regent-cp/regent/internal/store"
	"github.com/regent-cp/regent/model"
)

const (
	registrationInterval = time.Second
	memberTimeout        = 5 * registrationInterval
)

// versionTimestamp is when, by this process's clock, a key was first seen at a version.
type versionTimestamp struct {
	version uint64
	at      time.Time
}

// memberStatus is the content of a controller's member key.
type memberStatus struct {
	member
	// createIndex and modifyIndex are the Raft indexes of the key's first and latest write.
	createIndex, modifyIndex uint64
}

// Run implements store.Lock.
func (l *Lock) Run(ctx context.Context) {
	defer l.liveness.close()
	defer l.sessions.close(ctx)
	var reportedWith string
	for failing := false; ; {
		err := l.renewRegistration(ctx, &reportedWith)
		if err != nil && ctx.Err() == nil {
			l.metrics.errors.Inc()
			if !failing {
				l.log.Error("renewing this controller's Consul session and registration failed", zap.Duration("retry_in", registrationInterval), zap.Error(err))
			}
		}
		failing = err != nil
		select {
		case <-ctx.Done():
			return
		case <-l.sessions.wakeup:
		case <-time.After(registrationInterval):
		}
	}
}

// renewRegistration renews the session and rewrites this controller's member key. It destroys retired sessions last,
// because that deletes the keys that they hold.
func (l *Lock) renewRegistration(ctx context.Context, reportedWith *string) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	defer l.sessions.destroyRetired(ctx)
	session, err := l.sessions.getOrCreate(ctx)
	if err != nil {
		return err
	}
	key := membersPrefix + l.id
	hold := l.buildOp(key, api.KVTxnOp{Verb: api.KVLock, Session: session, Value: l.encodeMember()})
	ops := api.TxnOps{hold, l.buildOp(membersPrefix, api.KVTxnOp{Verb: api.KVGetTree})}
	if session != *reportedWith {
		ops = slices.Insert(ops, 0, l.buildOp(key, api.KVTxnOp{Verb: api.KVDelete}))
	}
	var pairs []*api.KVPair
	if err = l.sessions.renew(ctx, session); err == nil {
		pairs, err = runTransaction(ctx, l.lockClient, ops...)
	}
	*reportedWith = ""
	switch {
	case err == nil:
		*reportedWith = session
		l.observeMembers(pairs)
	case errors.Is(err, errSessionNotFound):
		l.sessions.retireSession(session)
		return nil
	}
	return err
}

// Announce implements store.Lock.
func (l *Lock) Announce(self model.Controller) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.self = self
	l.sessions.wakeup.Notify()
}

// observeMembers returns the controllers among pairs, and updates lastSeen.
func (l *Lock) observeMembers(pairs []*api.KVPair) []memberStatus {
	l.mu.Lock()
	defer l.mu.Unlock()
	var all []memberStatus
	heard := map[string]versionTimestamp{}
	for _, pair := range pairs {
		if !strings.HasPrefix(pair.Key, l.prefix+membersPrefix) || pair.Session == "" || len(pair.Value) == 0 {
			continue
		}
		p := memberStatus{parseMember(pair.Value), pair.CreateIndex, pair.ModifyIndex}
		last := l.lastSeen[p.ID]
		if last.version != p.modifyIndex {
			last = versionTimestamp{p.modifyIndex, time.Now()}
		}
		heard[p.ID], p.Silent = last, time.Since(last.at) > memberTimeout
		all = append(all, p)
	}
	l.lastSeen = heard
	return all
}

// CountStandbys returns the number of other controllers that have reported within memberTimeout. It does not contact Consul.
func (l *Lock) CountStandbys() (count int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for id, last := range l.lastSeen {
		if id != l.id && time.Since(last.at) <= memberTimeout {
			count++
		}
	}
	return count
}

// Cluster implements store.Lock.
func (l *Lock) Cluster(ctx context.Context) (*model.Cluster, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	pairs, err := runTransaction(ctx, l.client, l.buildPermissionCheck(membersPrefix),
		l.buildOp(lockPrefix, api.KVTxnOp{Verb: api.KVGetTree}), l.buildOp(membersPrefix, api.KVTxnOp{Verb: api.KVGetTree}))
	if err != nil {
		return nil, err
	}
	return describeCluster(l.parseLock(pairs).leader, l.observeMembers(pairs)), nil
}

func describeCluster(leader member, all []memberStatus) *model.Cluster {
	c := &model.Cluster{Store: "consul", Leader: leader.Name, LeaderSince: leader.At, Controllers: []model.Controller{}, Problems: []string{}}
	// A controller that was killed and started again is listed once.
	all = slices.DeleteFunc(slices.Clone(all), func(p memberStatus) bool {
		return slices.ContainsFunc(all, func(other memberStatus) bool { return other.Name == p.Name && other.createIndex > p.modifyIndex })
	})
	slices.SortFunc(all, func(a, b memberStatus) int {
		return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.createIndex, b.createIndex))
	})
	for i, p := range all {
		p.Leader = p.ID == leader.ID
		c.Controllers = append(c.Controllers, p.Controller)
		if p.Silent {
			c.Problems = append(c.Problems, fmt.Sprintf("controller %s has stopped reporting", p.Name))
			continue
		}
		c.Problems = append(c.Problems, store.ListProblems(p.Controller)...)
		for _, other := range all[:i] {
			if !other.Silent {
				c.Problems = append(c.Problems, listConfigConflicts(other.Controller, p.Controller)...)
			}
		}
	}
	return c
}

func listConfigConflicts(a, b model.Controller) (problems []string) {
	if a.Name == b.Name {
		problems = append(problems, fmt.Sprintf("two controllers are named %s (pid %d on %s, and pid %d on %s); give each its own name",
			a.Name, a.PID, a.Host, b.PID, b.Host))
	}
	if as, bs := slices.Sorted(slices.Values(a.Locations)), slices.Sorted(slices.Values(b.Locations)); !slices.Equal(as, bs) {
		problems = append(problems, fmt.Sprintf("controllers have different locations: %s has %v and %s has %v; "+
			"a location is not managed while a controller that lacks it leads", a.Name, as, b.Name, bs))
	}
	return problems
}
