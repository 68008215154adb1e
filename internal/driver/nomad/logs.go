package nomad

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"sync"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/regent-cp/regent/internal/clock"
	"github.com/regent-cp/regent/internal/driver"
	"github.com/regent-cp/regent/model"
)

// logDrainTimeout is how long the log of a dead task is still followed.
const logDrainTimeout = 5 * time.Second

// logFile is one of the two outputs of a task.
type logFile struct{ allocation, task, stream string }

func listTaskLogFiles(allocation string, tasks ...string) []logFile {
	var files []logFile
	for _, task := range tasks {
		files = append(files, logFile{allocation, task, "stdout"}, logFile{allocation, task, "stderr"})
	}
	return files
}

// listAllocationLogFiles returns an allocation's files, its setup's first.
func listAllocationLogFiles(a *api.AllocationListStub, mainIfUnreported string) []logFile {
	main := mainIfUnreported
	for name := range a.TaskStates {
		if _, ok := parseMainTask(name); ok {
			main = name
		}
	}
	if a.TaskStates[setupTaskName(main)] != nil {
		return listTaskLogFiles(a.ID, setupTaskName(main), main)
	}
	return listTaskLogFiles(a.ID, main)
}

// Logs implements driver.Driver. It starts from the replica's newest
// allocation that has run, and follows on into those that replace it.
func (d *Driver) Logs(ctx context.Context, q driver.LogQuery) (io.ReadCloser, error) {
	id := jobID(q.Cluster, q.ID)
	job, err := d.readJob(ctx, id)
	if err != nil {
		return nil, err
	}
	if job == nil {
		return nil, driver.ErrNoLogs
	}
	allocations, err := d.listAllocations(ctx, id)
	if err != nil {
		return nil, err
	}
	// A task can be serving before its node has reported it.
	var mainName string
	if g := parseGroupSet(job).live[q.Replica]; g != nil {
		mainName = findMainTask(g).Name
	}
	for _, a := range allocations {
		if a.TaskGroup != liveGroupName(q.Replica) {
			continue
		}
		text, sizes, err := d.readLogs(ctx, listAllocationLogFiles(a, mainName))
		if err != nil {
			return nil, err
		}
		if len(sizes) == 0 {
			continue
		}
		backlog := bytes.NewReader(driver.LastLines(text, q.Tail))
		if !q.Follow {
			return io.NopCloser(backlog), nil
		}
		if !d.followers.TryAcquire(1) {
			return nil, model.Errorf(model.CodeBusy, "follow the logs of job %s: this controller is at its limit of %d followed Nomad logs; close one first", id, maxFollowers)
		}
		return d.followLogs(ctx, id, a, backlog, sizes), nil
	}
	return nil, driver.ErrNoLogs
}

// readLogs concatenates the files that exist, and returns the size of each.
func (d *Driver) readLogs(ctx context.Context, files []logFile) ([]byte, map[logFile]int64, error) {
	var text bytes.Buffer
	sizes := map[logFile]int64{}
	for _, f := range files {
		n, err := d.copyLog(ctx, &text, f, api.OriginStart, 0, false)
		if err == nil {
			sizes[f] = n
		} else if code := httpStatus(err); code != http.StatusNotFound && code != http.StatusBadRequest {
			return nil, nil, fmt.Errorf("read the logs of allocation %s: %w", f.allocation, err)
		}
	}
	return text.Bytes(), sizes, nil
}

// copyLog goes through the configured address. The API package would dial the node.
func (d *Driver) copyLog(ctx context.Context, to io.Writer, f logFile, origin string, offset int64, follow bool) (int64, error) {
	q := queryOptions(ctx)
	q.Params = map[string]string{
		"task": f.task, "type": f.stream, "plain": "true",
		"origin": origin, "offset": strconv.FormatInt(offset, 10), "follow": strconv.FormatBool(follow),
	}
	client := d.nodeClient
	if follow {
		client = d.streamClient
	}
	body, err := client.Raw().Response("/v1/client/fs/logs/"+f.allocation, q)
	if err != nil {
		return 0, err
	}
	defer body.Close()
	return io.Copy(to, body)
}

// follower streams a log until it is closed.
type follower struct {
	io.Reader
	close func()
}

func (f follower) Close() error {
	f.close()
	return nil
}

func (d *Driver) followLogs(ctx context.Context, job string, from *api.AllocationListStub, backlog io.Reader, sizes map[logFile]int64) io.ReadCloser {
	ctx, cancel := context.WithCancel(ctx)
	reader, writer := io.Pipe()
	context.AfterFunc(ctx, func() { writer.CloseWithError(ctx.Err()) })
	var work sync.WaitGroup
	following := map[logFile]context.CancelFunc{}
	work.Go(func() {
		err := d.pollAllocations(ctx, job, func(a *api.AllocationListStub) {
			if a.TaskGroup != from.TaskGroup || a.CreateIndex < from.CreateIndex {
				return
			}
			for _, f := range listAllocationLogFiles(a, "") {
				state := a.TaskStates[f.task]
				// The launcher sends a task's errors to its output.
				if state == nil || state.StartedAt.IsZero() || f.stream == "stderr" && d.cfg.TaskDriver != Docker {
					continue
				}
				if following[f] == nil {
					ctx, stop := context.WithCancel(ctx)
					following[f] = stop
					work.Go(func() { _, _ = d.copyLog(ctx, writer, f, api.OriginStart, sizes[f], true) })
				}
				if state.State == "dead" {
					time.AfterFunc(logDrainTimeout, following[f])
				}
			}
		})
		writer.CloseWithError(err)
	})
	return follower{io.MultiReader(backlog, reader), sync.OnceFunc(func() {
		cancel()
		work.Wait()
		d.followers.Release(1)
	})}
}

// pollAllocations visits a job's allocations every second, until there are none. Nomad would count
// an abandoned blocking query against our connections for minutes, so readers could lock the agents out.
func (d *Driver) pollAllocations(ctx context.Context, job string, visit func(*api.AllocationListStub)) error {
	for {
		allocations, err := d.listAllocations(ctx, job)
		if err != nil || len(allocations) == 0 {
			return err
		}
		for _, a := range allocations {
			visit(a)
		}
		if !clock.Sleep(ctx, time.Second) {
			return ctx.Err()
		}
	}
}

// readLastOutput returns a task's last whole lines, or "" if they cannot be read.
func (d *Driver) readLastOutput(ctx context.Context, allocation, task string) string {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	var text []byte
	for _, f := range listTaskLogFiles(allocation, task) {
		var end bytes.Buffer
		if n, _ := d.copyLog(ctx, &end, f, api.OriginEnd, driver.OutputBytes, false); n >= driver.OutputBytes {
			_, _ = end.ReadBytes('\n') // Part of a secret could not be masked.
		}
		text = append(text, end.Bytes()...)
	}
	return driver.TruncateOutput(text)
}
