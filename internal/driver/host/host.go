//go:build linux

package host

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"math"
	"net/netip"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/gofrs/flock"
	"go.uber.org/zap"
	"golang.org/x/sys/unix"

	"github.com/regent-cp/regent/internal/driver"
	"github.com/regent-cp/regent/internal/driver/host/internal/allocator"
	"github.com/regent-cp/regent/internal/driver/host/internal/cgroup"
	"github.com/regent-cp/regent/internal/driver/host/internal/logfile"
	"github.com/regent-cp/regent/internal/driver/host/internal/process"
	"github.com/regent-cp/regent/internal/driver/host/internal/sandbox"
	"github.com/regent-cp/regent/internal/driver/host/internal/statefile"
	"github.com/regent-cp/regent/internal/driver/host/internal/volume"
	"github.com/regent-cp/regent/internal/driver/host/validation"
	"github.com/regent-cp/regent/model"
)

var errClosed = errors.New("the host is shutting down")

// Host runs workloads on this machine. It is a driver.Driver, a driver.UsageProvider and a driver.Pauser.
type Host struct {
	hostInfo
	cfg     Config
	log     *zap.Logger
	dirLock *flock.Flock

	fence       *fence
	pauses      *pauseState
	allocator   *allocator.Allocator
	volumes     *volume.Manager
	broadcaster broadcaster
	logs        logfile.Rotator
	trash       *trash
	probeCounts probeCounts
	cpu         cpuSampler
	// launchSemaphore limits concurrent process starts and cleanups, each of which blocks an OS thread.
	launchSemaphore chan struct{}
	// startupTimeout is how long a replica that is not ready yet runs without its CPU cap.
	startupTimeout time.Duration

	// ctx ends when Close is called.
	ctx    context.Context
	cancel context.CancelFunc
	tasks  sync.WaitGroup

	mu          sync.Mutex
	deployments map[string]*deployment
	// blockedSince holds the deployments that lack capacity, or whose state could not be saved.
	blockedSince map[*deployment]time.Time
	// corruptDeployments is indexed by ID.
	corruptDeployments map[string]*corruptDeployment
}

// hostInfo holds the paths and machine features that Open determines. It is constant afterwards.
type hostInfo struct {
	dir        dataDirectory
	nodeName   string
	bootID     string
	searchPath searchPath
	cgroups    *cgroup.Tree
	sandbox    *sandbox.Sandbox // It is nil unless the daemon is root.
}

// Open locks a data directory, which it creates if necessary. It adopts the
// running replicas, and starts the others that should run.
func Open(dir string, cfg Config, log *zap.Logger) (*Host, error) {
	return openWithCgroups(dir, cfg, log, cgroup.DetectTree)
}

func openWithCgroups(dir string, cfg Config, log *zap.Logger, detectCgroups func(name string) *cgroup.Tree) (*Host, error) {
	if err := cfg.Validate(); err != nil {
		return nil, err
	}
	h := &Host{
		cfg: cfg, log: log, launchSemaphore: make(chan struct{}, 2*runtime.GOMAXPROCS(0)), startupTimeout: model.RolloutPolicy{}.EffectiveDeadline(),
		deployments: map[string]*deployment{}, blockedSince: map[*deployment]time.Time{}, corruptDeployments: map[string]*corruptDeployment{},
	}
	h.ctx, h.cancel = context.WithCancel(context.Background())
	if err := h.initialize(dir, detectCgroups); err != nil {
		h.Close()
		return nil, fmt.Errorf("open the host data directory %s: %w", dir, err)
	}
	h.startTask(func() { h.logs.Run(h.ctx, log) })
	h.startTask(func() { h.trash.run(h.ctx, log) })
	h.startTask(h.retryBlockedDeployments)
	h.startTask(h.applyPauseChanges)
	if h.sandbox != nil && h.sandbox.CanMount {
		h.startTask(h.detachStaleMounts)
	}
	if os.Getpid() == 1 {
		h.startTask(func() { process.RunReaper(h.ctx) })
	}
	return h, nil
}

func (h *Host) initialize(dir string, detectCgroups func(name string) *cgroup.Tree) (err error) {
	if h.dir, err = createDataDirectory(dir); err != nil {
		return err
	}
	if h.dirLock, err = h.dir.acquireLock(); err != nil {
		return err
	}
	state, err := loadHostState(h.dir)
	if err != nil {
		return err
	}
	if err := h.dir.createLayout(); err != nil {
		return err
	}
	h.trash = newTrash(h.dir.join("trash"))
	h.cgroups = detectCgroups("regent-" + state.ID)
	state.CgroupRoot = h.cgroups.Root
	if err := statefile.WriteDurable(h.dir.hostFile(), &state); err != nil {
		return err
	}
	h.fence = &fence{path: h.dir.hostFile(), state: state}
	if h.pauses, err = loadPauseState(h.dir.pauseFile()); err != nil {
		return err
	}
	if h.allocator, err = newAllocator(h.cfg, h.cgroups.MemoryLimitBytes); err != nil {
		return err
	}
	if err := h.detectHostFeatures(); err != nil {
		return err
	}
	sharedRoot, err := filepath.Abs(cmp.Or(h.cfg.SharedRoot, h.dir.join("shared")))
	if err != nil {
		return err
	}
	h.volumes, err = volume.OpenManager(volume.Config{
		RecordDir: h.dir.join("storage"), LocalRoot: h.dir.join("volumes"), SharedRoot: sharedRoot, Allocator: h.allocator,
	})
	if err != nil {
		return err
	}
	for _, storageID := range h.volumes.ListCorrupt() {
		h.log.Error("volume record is corrupt; it is rebuilt from the directories on first use", zap.String("storage", storageID))
	}
	return h.restoreDeployments()
}

// newAllocator requires a validated cfg.
func newAllocator(cfg Config, memoryLimitBytes int64) (*allocator.Allocator, error) {
	c := allocator.Config{MemoryMB: cfg.MemoryMB, Bind: netip.MustParseAddr(cfg.bindAddress())}
	c.Ports, _ = cfg.parsePortRange()
	c.UIDs, _ = cfg.parseUIDRange()
	if c.MemoryMB == 0 {
		totalBytes, _, err := readMachineMemory()
		if err != nil {
			return nil, err
		}
		c.MemoryMB = min(totalBytes, memoryLimitBytes) >> 20
	}
	return allocator.New(c), nil
}

func (h *Host) detectHostFeatures() (err error) {
	if err := process.CheckPidfdSupport(); err != nil {
		return err
	}
	// Replicas must not inherit descriptors that the daemon inherited. This call requires Linux 5.11.
	_ = unix.CloseRange(3, math.MaxUint32, unix.CLOSE_RANGE_CLOEXEC)
	if h.nodeName, err = os.Hostname(); err != nil {
		return err
	}
	if h.bootID, err = process.ReadBootID(); err != nil {
		return err
	}
	if err := h.dir.installBinary(h.bootID); err != nil {
		return fmt.Errorf("copy the regent binary to %s: %w", h.dir.binDir(), err)
	}
	configuredPath := makeAbsolute(h.cfg.Path)
	h.searchPath = slices.Concat([]string{h.dir.binDir()}, configuredPath, systemPath)
	if os.Geteuid() == 0 {
		err := sandbox.CheckMountSupport()
		if err != nil {
			h.log.Warn("cannot create mount namespaces: replicas get their own uids but no passwd entry, "+
				"and every user must be able to traverse the path to the data directory", zap.Error(err))
		}
		h.sandbox = &sandbox.Sandbox{
			DataDir: string(h.dir), BinDir: h.dir.binDir(), SearchPath: h.searchPath, ConfiguredPath: configuredPath,
			EtcDir: "/etc", IsReplicaUID: h.allocator.HasUID, CanMount: err == nil,
		}
	}
	if !h.cgroups.Root.EnforcesLimits {
		h.log.Warn("CPU and memory limits are not enforced: the daemon cannot create cgroups with the cpu, memory and pids controllers")
	}
	_, _ = h.cpu.sample() // The first sample is the baseline.
	return nil
}

// restoreDeployments loads every stored deployment. It restores all existing allocations before any new one is made.
func (h *Host) restoreDeployments() error {
	states, err := statefile.ReadAll[deploymentState](h.dir.join("deployments"))
	if err != nil {
		return err
	}
	for id, s := range states {
		if s.Expected == nil || s.Expected.Workload == nil {
			h.corruptDeployments[id] = h.loadCorruptDeployment(id)
			continue
		}
		d := &deployment{host: h, id: id, state: s}
		if d.volumes, err = h.volumes.Attach(s.Cluster, id, s.Expected.Storage, s.UID); err != nil {
			return err
		}
		d.volumes.SetInUse(s.listVolumeNames())
		d.restoreAllocations()
		h.deployments[id] = d
	}
	for _, d := range h.listDeployments() {
		if err := d.adoptReplicas(); err != nil {
			return err
		}
	}
	return nil
}

// Close stops supervising, and leaves the replicas running.
func (h *Host) Close() error {
	h.mu.Lock()
	h.cancel()
	h.mu.Unlock()
	h.tasks.Wait()
	var err error
	if h.pauses != nil {
		err = h.pauses.save()
	}
	if h.allocator != nil {
		h.allocator.Close()
	}
	if h.dirLock != nil {
		err = errors.Join(err, h.dirLock.Close())
	}
	return err
}

// startTask starts a goroutine that Close waits for. It returns false if the host is closing.
func (h *Host) startTask(task func()) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.ctx.Err() != nil {
		return false
	}
	h.tasks.Go(task)
	return true
}

// runWrite raises the cluster's epoch to f's and runs write to completion. It
// returns early if ctx ends, because a disk or a network mount can hang.
func (h *Host) runWrite(ctx context.Context, f driver.FencingToken, write func() error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	done := make(chan error, 1)
	if !h.startTask(func() {
		err := h.fence.raiseEpoch(f)
		if err == nil {
			err = write()
		}
		done <- err
	}) {
		return errClosed
	}
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// ValidateWorkload implements driver.Driver.
func (h *Host) ValidateWorkload(w, previous *model.Workload) error {
	return validation.ValidateWorkload(w, previous)
}

// Apply implements driver.Driver.
func (h *Host) Apply(ctx context.Context, f driver.FencingToken, spec driver.Deployment) error {
	if err := validateDeployment(spec); err != nil {
		return err
	}
	return h.runWrite(ctx, f, func() error {
		recoveredPorts, err := h.stopCorruptDeployment(spec.ID, spec.Workload.Stop)
		if err != nil {
			return err
		}
		for {
			h.mu.Lock()
			d := h.deployments[spec.ID]
			if d == nil {
				d = &deployment{host: h, id: spec.ID}
				h.deployments[spec.ID] = d
			}
			h.mu.Unlock()
			if err := d.apply(ctx, f, &spec, recoveredPorts); !errors.Is(err, errUnregistered) {
				return err
			}
		}
	})
}

func validateDeployment(spec driver.Deployment) error {
	if spec.Workload == nil {
		return model.Invalid("workload", "a deployment requires a workload")
	}
	if spec.Hash == "" {
		return model.Invalid("hash", "a deployment requires its workload's hash")
	}
	for name := range spec.Workload.Secrets {
		if _, ok := spec.Secrets[name]; !ok {
			return model.Invalid("secrets."+name, "the deployment has no value for this secret")
		}
	}
	return errors.Join(model.CheckName("id", spec.ID), model.CheckName("storage", spec.Storage), validation.ValidateWorkload(spec.Workload, nil))
}

// Remove implements driver.Driver.
func (h *Host) Remove(ctx context.Context, f driver.FencingToken, id string) error {
	return h.runWrite(ctx, f, func() error {
		h.mu.Lock()
		d := h.deployments[id]
		h.mu.Unlock()
		if d == nil {
			return h.removeCorruptDeployment(id)
		}
		return d.remove(ctx, f)
	})
}

// Purge implements driver.Driver.
func (h *Host) Purge(ctx context.Context, f driver.FencingToken, v driver.VolumeID) error {
	return h.runWrite(ctx, f, func() error {
		return h.volumes.Purge(f.Cluster, v, func(write func() error) error { return h.fence.runFenced(ctx, f, write) })
	})
}

// Logs implements driver.Driver. A log spans the replica's restarts and updates.
func (h *Host) Logs(ctx context.Context, q driver.LogQuery) (io.ReadCloser, error) {
	if o := h.broadcaster.getObservation(q.ID); o == nil || o.Cluster != q.Cluster {
		return nil, driver.ErrNoLogs
	}
	path := h.dir.logFile(q.ID, q.Replica)
	if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) { // Checked first, so that an arbitrary index is not registered.
		return nil, driver.ErrNoLogs
	}
	file := h.logs.Register(q.ID, path)
	file.Trim(h.log)
	reader, err := file.OpenReader(ctx, h.ctx, q.Tail, q.Follow)
	if errors.Is(err, fs.ErrNotExist) { // The deployment was removed concurrently.
		return nil, driver.ErrNoLogs
	}
	return reader, err
}

func (h *Host) listDeployments() []*deployment {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Collect(maps.Values(h.deployments))
}

func (h *Host) trackBlocked(d *deployment, isBlocked bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if _, wasBlocked := h.blockedSince[d]; !isBlocked {
		delete(h.blockedSince, d)
	} else if !wasBlocked {
		h.blockedSince[d] = time.Now()
	}
}

// retryBlockedDeployments reconciles them, longest blocked first, when capacity is released.
// It also polls, because no event reports free disk space or another program's closed port.
func (h *Host) retryBlockedDeployments() {
	ticker := time.NewTicker(2 * time.Second)
	defer ticker.Stop()
	for {
		select {
		case <-h.ctx.Done():
			return
		case <-h.allocator.Released():
		case <-ticker.C:
		}
		h.mu.Lock()
		queue := slices.SortedFunc(maps.Keys(h.blockedSince), func(a, b *deployment) int { return h.blockedSince[a].Compare(h.blockedSince[b]) })
		h.mu.Unlock()
		for _, d := range queue {
			d.updateAndReconcile(func() {})
		}
	}
}

// withLaunchSlot runs work while it holds a slot of launchSemaphore.
func (h *Host) withLaunchSlot(ctx context.Context, work func() error) error {
	select {
	case h.launchSemaphore <- struct{}{}:
		defer func() { <-h.launchSemaphore }()
	case <-ctx.Done():
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	return work()
}
