# Scrape every controller, never a load balancer. Only the leader exports the
# series about instances, and which one leads changes.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: regent
    static_configs:
      # Each controller's monitoring.listen.
      - targets: ["127.0.0.1:7721"]
