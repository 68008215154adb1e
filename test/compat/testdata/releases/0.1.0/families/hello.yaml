kind: Family
name: hello
description: A small web page that needs nothing installed.
options:
  message: {type: string, default: Hello from Regent, maxLength: 4096, description: What the page says.}
  replicas: {type: integer, default: 1, minimum: 1, maximum: 100, description: How many copies run.}
  image: {type: string, default: "", description: "On an engine that runs containers, an image with regent on its PATH."}
workload:
  image: ${options.image}
  command: [regent, hello]
  env:
    BIND: ${bind}
    PORT: ${ports.http}
    MESSAGE: ${options.message}
    INSTANCE: ${instance.name}
  ports: {http: 8080}
  replicas: ${options.replicas}
  resources: {cpu: 0.25, memory_mb: 48}
  check: {port: http, path: /healthz}
  stop: {timeout: 5s}
outputs:
  url: http://${endpoints.http}/
