kind: Family
name: jupyter
description: Jupyter Notebook, with its notebooks on a volume. It can be suspended when idle.
options:
  memory_mb: {type: integer, default: 1024, minimum: 256, description: Memory for the server and its kernels.}
  cpu: {type: number, default: 1, minimum: 0.1, maximum: 256, description: Cores.}
  disk_mb: {type: integer, default: 2048, minimum: 64, description: Size of the volume. It can only grow.}
  image: {type: string, default: "quay.io/jupyter/minimal-notebook:python-3.12", description: The image on engines that run containers.}
secrets:
  token: {generate: true, description: The token that signs a user in.}
requires:
  - {program: jupyter-notebook, hint: Install the jupyter-notebook package.}
workload:
  image: ${options.image}
  command: [jupyter-notebook, "--config=${files.config.py}"]
  env:
    JUPYTER_TOKEN: ${secrets.token}
    NOTEBOOK_DIR: ${volumes.data}
    # The names under which JupyterHub tells notebooks their limits.
    MEM_LIMIT: ${options.memory_mb * 1048576}
    CPU_LIMIT: ${options.cpu}
  files:
    config.py: |
      import datetime, hashlib, os, tempfile
      import notebook
      from tornado.ioloop import PeriodicCallback

      if int(notebook.__version__.split(".")[0]) < 7:
          from notebook.services.kernels.kernelmanager import MappingKernelManager as Kernels
          server = c.NotebookApp
          server.notebook_dir = os.environ["NOTEBOOK_DIR"]
      else:
          from jupyter_server.services.kernels.kernelmanager import AsyncMappingKernelManager as Kernels
          server = c.ServerApp
          server.root_dir = os.environ["NOTEBOOK_DIR"]
          c.FileContentsManager.always_delete_dir = True

      server.ip = "${bind}"
      server.port = ${ports.http}
      server.port_retries = 0
      server.open_browser = False
      server.allow_root = True
      # The token guards the server, so a proxy's Host header is welcome.
      server.allow_remote_access = True
      # A login cookie must not outlive the token that it was given for.
      server.cookie_secret = hashlib.sha256(b"cookie " + os.environ["JUPYTER_TOKEN"].encode()).digest()
      # The trash would be outside the volume, where nobody sees it, meters it or empties it.
      c.FileContentsManager.delete_to_trash = False

      # Over TCP, any neighbour could read a kernel's output. The path through
      # /proc is short enough for a Unix socket wherever TMPDIR is.
      c.KernelManager.transport = "ipc"
      runtime = os.open(tempfile.mkdtemp(), os.O_RDONLY)
      os.environ["JUPYTER_RUNTIME_DIR"] = f"/proc/{os.getpid()}/fd/{runtime}/run"

      # Jupyter counts a cell that computes in silence as idle. Its execution_state is
      # no help: the answer to any other request, as from a page that opens, resets it.
      class RunningCellsAreActivity(Kernels):
          def start_watching_activity(self, kernel_id):
              super().start_watching_activity(kernel_id)
              kernel = self.get_kernel(kernel_id)
              session, stream = kernel.session.clone(), kernel.connect_iopub()
              running = set()  # The kernel's session, while it runs a cell.

              def follow(frames):
                  message = session.deserialize(session.feed_identities(frames)[1], content=False)
                  sender = {message["header"]["session"]}
                  running.intersection_update(sender)  # A restart ends the cell.
                  if message["msg_type"] == "status" and message["parent_header"].get("msg_type") == "execute_request":
                      running.clear()
                      if session.unpack(message["content"])["execution_state"] == "busy":
                          running.update(sender)

              def tick():
                  if kernel_id not in self:
                      timer.stop()
                      stream.close()
                  elif running:
                      self.last_kernel_activity = datetime.datetime.now(datetime.timezone.utc)

              stream.on_recv(follow)
              kernel.add_restart_callback(running.clear)
              timer = PeriodicCallback(tick, 1000)
              timer.start()

      server.kernel_manager_class = RunningCellsAreActivity
  ports: {http: 8888}
  volumes:
    data: {class: local, size_mb: "${options.disk_mb}"}
  resources:
    cpu: ${options.cpu}
    memory_mb: ${options.memory_mb}
  check: {port: http, path: /api}
outputs:
  url: http://${endpoints.http}/?token=${secrets.token}
  token: ${secrets.token}
idle:
  port: http
  path: /api/status
  headers:
    Authorization: token ${secrets.token}
  field: last_activity
# A notebook is idle most of the time, so little CPU use is no sign of waste.
profile:
  cpu: {min: 0, max: 0.9}
