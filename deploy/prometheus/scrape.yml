# An example of Prometheus's own configuration. The alerts expect the job to be named berth.
rule_files: [alerts.yml]

scrape_configs:
  - job_name: berth
    scrape_interval: 30s
    authorization:
      credentials_file: /etc/prometheus/berth-token # Holds BERTH_METRICS_TOKEN
    static_configs:
      - targets: ["127.0.0.1:8000"]
