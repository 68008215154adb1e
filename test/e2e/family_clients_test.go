package e2e

import (
	"fmt"
	"net/http"
	"net/http/cookiejar"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/regent-cp/regent/internal/testserver"
	"github.com/regent-cp/regent/test/harness"
)

// outputs is what an instance tells its clients.
type outputs map[string]string

func getOutputs(a *harness.API, ref string) outputs {
	return harness.Get[outputs](a, "/v1/instances/"+ref+"/outputs")
}

// withSecret returns the outputs withSecret another secret in the place of the real one.
func (o outputs) withSecret(name, secret string) outputs {
	changed := outputs{}
	for key, value := range o {
		changed[key] = strings.ReplaceAll(value, o[name], secret)
	}
	return changed
}

// shippedServer says how to use a shipped family through its real client.
type shippedServer struct {
	program, secret string
	// ask sends a request, and fails if the server refuses it.
	ask         func(o outputs, request string) (string, error)
	write       []string
	read        string
	change      string
	readChanged string
	changed     string
}

const persistedValue = "kept-across-everything"

var shippedServers = map[string]shippedServer{
	"redis": {
		program: "redis-cli", secret: "password",
		ask: func(o outputs, request string) (string, error) {
			return runClient("redis-cli", append([]string{"-e", "-u", o["url"]}, strings.Fields(request)...)...)
		},
		write: []string{"set key " + persistedValue}, read: "get key",
		change: "policy=allkeys-lru", readChanged: "config get maxmemory-policy", changed: "allkeys-lru",
	},
	"postgres": {
		program: "psql", secret: "password",
		ask: func(o outputs, request string) (string, error) {
			return runClient("psql", "--no-psqlrc", "--no-password", "-Atc", request, o["url"])
		},
		write: []string{
			"create table t (v text)", "insert into t values ('" + persistedValue + "')",
			// None of these may keep the next start from setting the password.
			"drop database postgres", "alter system set default_transaction_read_only = on", "alter system set synchronous_standby_names = absent",
		},
		read:   "select v from t",
		change: "max_connections=37", readChanged: "show max_connections", changed: "37",
	},
	"clickhouse": {
		program: "clickhouse-client", secret: "password",
		ask: func(o outputs, request string) (string, error) {
			return runClient("clickhouse-client", "--host", o["host"], "--port", o["port"], "--user", o["user"], "--password", o["password"], "--query", request)
		},
		write: []string{"create table t (v String) engine = MergeTree order by v", "insert into t select '" + persistedValue + "'"}, read: "select v from t",
		change: "cpu=3", readChanged: "select concat('threads=', value) from system.settings where name = 'max_threads'", changed: "threads=3",
	},
	"jupyter": {
		program: "jupyter-notebook", secret: "token", ask: runInKernel,
		write: []string{"open('note', 'w').write('" + persistedValue + "')"}, read: "print(open('note').read())",
		change: "memory_mb=900", readChanged: "import os; print(int(os.environ['MEM_LIMIT']) >> 20, 'MB')", changed: "900 MB",
	},
}

func runClient(program string, args ...string) (string, error) {
	output, err := exec.Command(program, args...).CombinedOutput()
	if err != nil {
		err = fmt.Errorf("%s: %w: %s", program, err, output)
	}
	return string(output), err
}

// kernelClient does what a notebook's page does: it starts a kernel and runs cells over a WebSocket.
// While one runs, it asks about the kernel, as a page that is opened again would.
const kernelClient = `
import asyncio, json, sys, uuid
from tornado.httpclient import AsyncHTTPClient
from tornado.websocket import websocket_connect

async def main(url, code):
    base, query = url.split("?")
    http = AsyncHTTPClient(defaults={"request_timeout": 60})
    kernel = json.loads((await http.fetch(f"{base}api/kernels?{query}", method="POST", body="{}")).body)["id"]
    socket = await websocket_connect(f"ws{base[4:]}api/kernels/{kernel}/channels?{query}", connect_timeout=60)

    async def send(channel, msg_type, content):
        header = {"msg_id": uuid.uuid4().hex, "msg_type": msg_type, "session": "test", "username": "", "version": "5.3"}
        await socket.write_message(json.dumps({"header": header, "parent_header": {}, "metadata": {}, "channel": channel, "content": content}))
        return header["msg_id"]

    for cell in code.split("\n# %%\n"):
        request = await send("shell", "execute_request", {"code": cell, "silent": False})
        while True:
            message = json.loads(await socket.read_message())
            if message["parent_header"].get("msg_id") != request:
                continue
            print(message["content"].get("text", ""), end="")
            if message["header"]["msg_type"] == "execute_input":
                await send("control", "kernel_info_request", {})
            if message["content"].get("execution_state") == "idle":
                break
    await http.fetch(f"{base}api/kernels/{kernel}?{query}", method="DELETE")

asyncio.run(asyncio.wait_for(main(*sys.argv[1:]), 120))
`

// runInKernel uses the Python that runs Jupyter, which has a WebSocket client.
func runInKernel(o outputs, code string) (string, error) {
	path, err := exec.LookPath("jupyter-notebook")
	if err != nil {
		return "", err
	}
	script, err := os.ReadFile(path)
	if err != nil {
		return "", err
	}
	shebang, _, _ := strings.Cut(strings.TrimPrefix(string(script), "#!"), "\n")
	python := strings.Fields(shebang)
	return runClient(python[0], append(python[1:], "-c", kernelClient, o["url"], code)...)
}

// logInToJupyter returns a function that tells whether the browser which signed in now is still let in.
func logInToJupyter(t *testing.T, o outputs) (stillIn func(outputs) bool) {
	jar, _ := cookiejar.New(nil)
	browser := &http.Client{Jar: jar, Timeout: testserver.DefaultTimeout}
	get := func(address string) int {
		response, err := browser.Get(address)
		if err != nil {
			t.Fatal(err)
		}
		defer response.Body.Close()
		return response.StatusCode
	}
	get(o["url"])
	return func(o outputs) bool {
		base, _, _ := strings.Cut(o["url"], "?")
		return get(base+"api/contents") == http.StatusOK
	}
}
