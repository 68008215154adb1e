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
  files:
    config.py: |
      import datetime, hashlib, os, tempfile, threading, time
      import notebook

      if int(notebook.__version__.split(".")[0]) < 7:
          from notebook.notebookapp import NotebookApp as App
          server = c.NotebookApp
          server.notebook_dir = os.environ["NOTEBOOK_DIR"]
      else:
          from jupyter_server.serverapp import ServerApp as App
          server = c.ServerApp
          server.root_dir = os.environ["NOTEBOOK_DIR"]

      server.ip = "${bind}"
      server.port = ${ports.http}
      server.port_retries = 0
      server.open_browser = False
      server.allow_root = True
      # The token guards the server, so a proxy's Host header is welcome.
      server.allow_remote_access = True
      # A login cookie must not outlive the token that it was given for.
      server.cookie_secret = hashlib.sha256(b"cookie " + os.environ["JUPYTER_TOKEN"].encode()).digest()

      # Over TCP, any neighbour could read a kernel's output. The path through
      # /proc is short enough for a Unix socket wherever TMPDIR is.
      c.KernelManager.transport = "ipc"
      runtime = os.open(tempfile.mkdtemp(), os.O_RDONLY)
      os.environ["JUPYTER_RUNTIME_DIR"] = f"/proc/{os.getpid()}/fd/{runtime}/run"

      # Jupyter counts a cell that computes in silence as idle.
      def count_busy_kernels_as_activity():
          while True:
              time.sleep(1)
              try:
                  kernels = App.instance().kernel_manager if App.initialized() else None
                  if kernels is not None and any(k["execution_state"] == "busy" for k in kernels.list_kernels()):
                      kernels.last_kernel_activity = datetime.datetime.now(datetime.timezone.utc)
              except Exception:
                  pass  # The server or a kernel is starting or ending.

      threading.Thread(target=count_busy_kernels_as_activity, daemon=True).start()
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
