# Scrapes a job that runs with `trainit --keep-alive --metrics 9400`, and loads the alerts beside it.
#
#     prometheus --config.file docker/prometheus.yml
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  # Name each training job here, since the alerts are told apart by this name.
  - job_name: train
    static_configs:
      # Node 0's page covers the whole job. The others add their own memory and link.
      - targets: [node1:9400, node2:9400, node3:9400]
