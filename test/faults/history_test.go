package faults

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"

	"github.com/regent-cp/regent/model"
	"github.com/regent-cp/regent/test/harness"
)

// registerOperation is one request on a register, which is a label of an instance. Every
// written value is unique.
type registerOperation struct {
	register string
	write    bool
	// value is what was written or read.
	value string
	// expected is the value that a conditional write replaces.
	expected string
	// unknown is true of a write that got no definite response.
	unknown bool
}

const (
	registers    = 4
	initialValue = "initial"
)

var registerModel = porcupine.Model{
	Partition: func(history []porcupine.Operation) (parts [][]porcupine.Operation) {
		index := map[string]int{}
		for _, op := range history {
			name := op.Input.(registerOperation).register
			if _, ok := index[name]; !ok {
				index[name], parts = len(parts), append(parts, nil)
			}
			parts[index[name]] = append(parts[index[name]], op)
		}
		return parts
	},
	Init: func() any { return initialValue },
	Step: func(state, input, _ any) (bool, any) {
		a := input.(registerOperation)
		if a.write {
			return a.expected == "" || a.expected == state, a.value
		}
		return a.value == state, state
	},
	DescribeOperation: func(input, _ any) string { return fmt.Sprintf("%+v", input) },
}

// history records what clients were told.
type history struct {
	t     testing.TB
	began time.Time

	mu  sync.Mutex
	ops []porcupine.Operation
	// created holds the names of the instances whose creation was acknowledged.
	created []string
}

func (h *history) now() int64 { return int64(time.Since(h.began)) }

func (h *history) add(client int, a registerOperation, called int64) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.ops = append(h.ops, porcupine.Operation{ClientId: client, Input: a, Call: called, Return: h.now()})
}

// resolveUnknownWrites resolves the writes without a response, which would otherwise stay
// open for ever and make the search explode. One whose value was seen has
// committed by the end of that read; any other may as well never have been made.
func (h *history) resolveUnknownWrites() (ops []porcupine.Operation) {
	seen := map[string]int64{}
	for _, op := range h.ops {
		if a := op.Input.(registerOperation); !a.write && (seen[a.value] == 0 || op.Return < seen[a.value]) {
			seen[a.value] = op.Return
		}
	}
	for _, op := range h.ops {
		if a := op.Input.(registerOperation); a.unknown {
			if op.Return = seen[a.value]; op.Return < op.Call {
				continue
			}
		}
		ops = append(ops, op)
	}
	return ops
}

func (h *history) checkLinearizability() (porcupine.CheckResult, porcupine.LinearizationInfo) {
	return porcupine.CheckOperationsVerbose(registerModel, h.resolveUnknownWrites(), 5*time.Minute)
}

// client makes one request at a time, each to a controller picked at random.
type client struct {
	*history
	id, writes  int
	random      *rand.Rand
	controllers []*harness.Controller
	http        *http.Client
}

func (c *client) sendRandomRequest() {
	register := formatRegisterName(c.random.IntN(registers))
	switch n := c.random.IntN(10); {
	case n < 4:
		c.read(register)
	case n < 7:
		c.write(register, nil)
	case n < 9:
		// Values never come back, so one that outlives a refusal was current all along.
		if before := c.read(register); before != nil && c.write(register, before) == http.StatusPreconditionFailed {
			if after := c.read(register); after != nil && after.Revision == before.Revision {
				c.t.Errorf("If-Match was refused for %s, whose revision still is %d", register, before.Revision)
			}
		}
	default:
		name := "note-" + c.newUniqueValue()
		if c.do(http.MethodPut, "a/sleeper/"+name, buildStoppedDocument(name), nil, nil)/100 == 2 {
			c.mu.Lock()
			defer c.mu.Unlock()
			c.created = append(c.created, name)
		}
	}
}

func formatRegisterName(n int) string { return fmt.Sprint("a/sleeper/register-", n) }

func (c *client) newUniqueValue() string {
	c.writes++
	return fmt.Sprintf("%d-%d", c.id, c.writes)
}

func (c *client) read(register string) *model.Instance {
	called, inst := c.now(), new(model.Instance)
	switch c.do(http.MethodGet, register, "", nil, inst) {
	case http.StatusOK:
		c.add(c.id, registerOperation{register: register, value: inst.Labels["value"]}, called)
		return inst
	case http.StatusNotFound:
		c.t.Errorf("%s has been lost", register)
	}
	return nil
}

func (c *client) write(register string, replacing *model.Instance) (status int) {
	a, called := registerOperation{register: register, write: true, value: c.newUniqueValue()}, c.now()
	if replacing != nil {
		a.expected = replacing.Labels["value"]
	}
	status = c.do(http.MethodPut, register, buildStoppedDocument(a.value), replacing, nil)
	if a.unknown = status != http.StatusOK; status != http.StatusPreconditionFailed {
		c.add(c.id, a, called)
	}
	return status
}

// do returns the response's status, or 0 if there was none.
func (c *client) do(method, ref, body string, ifMatch, into *model.Instance) int {
	to := c.controllers[c.random.IntN(len(c.controllers))]
	req, err := http.NewRequest(method, to.URL+formatInstancePath(ref), strings.NewReader(body))
	if err != nil {
		c.t.Error(err)
		return 0
	}
	req.Header.Set("Authorization", "Bearer "+to.Token)
	req.Header.Set("Content-Type", "application/json")
	if ifMatch != nil {
		req.Header.Set("If-Match", fmt.Sprintf(`"%d"`, ifMatch.Revision))
	}
	resp, err := c.http.Do(req)
	if err != nil {
		return 0
	}
	defer resp.Body.Close()
	if resp.StatusCode/100 != 2 && !slices.Contains([]int{404, 409, 412, 503}, resp.StatusCode) {
		c.t.Errorf("%s %s on %s: %s", method, ref, to.Config.Name, resp.Status)
	}
	if into != nil && resp.StatusCode == http.StatusOK && json.NewDecoder(resp.Body).Decode(into) != nil {
		return 0
	}
	return resp.StatusCode
}

func TestLinearizabilityCheckDetectsViolations(t *testing.T) {
	write := func(value, expected string) registerOperation {
		return registerOperation{write: true, value: value, expected: expected}
	}
	lost, read := registerOperation{write: true, value: "x", unknown: true}, func(value string) registerOperation { return registerOperation{value: value} }
	for name, c := range map[string]struct {
		accesses []registerOperation
		want     porcupine.CheckResult
	}{
		"a write that lands late":       {[]registerOperation{lost, read(initialValue), read("x")}, porcupine.Ok},
		"a write that never lands":      {[]registerOperation{lost, read(initialValue)}, porcupine.Ok},
		"a stale read":                  {[]registerOperation{write("a", ""), read(initialValue)}, porcupine.Illegal},
		"two winners of one If-Match":   {[]registerOperation{write("a", initialValue), write("b", initialValue)}, porcupine.Illegal},
		"a write that lands twice":      {[]registerOperation{lost, read("x"), write("a", ""), read("x")}, porcupine.Illegal},
		"a value read before its write": {[]registerOperation{read("x"), lost}, porcupine.Illegal},
	} {
		h := &history{}
		for i, a := range c.accesses {
			h.ops = append(h.ops, porcupine.Operation{Input: a, Call: int64(2*i + 1), Return: int64(2*i + 2)})
		}
		if got, _ := h.checkLinearizability(); got != c.want {
			t.Errorf("%s: %s, want %s", name, got, c.want)
		}
	}
}
