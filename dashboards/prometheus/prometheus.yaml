# prometheus --config.file=dashboards/prometheus/prometheus.yaml --web.listen-address=127.0.0.1:9090
global:
  scrape_interval: 15s
  evaluation_interval: 15s
rule_files:
  - rules.yaml
# alerting:
#   alertmanagers:
#     - static_configs: [{targets: ["127.0.0.1:9093"]}]
scrape_configs:
  - job_name: layerwatch
    static_configs:
      - targets: ["127.0.0.1:9464"] # one for each replica; `layerwatch serve` is on 8471
  - job_name: layerwatch-console
    static_configs:
      - targets: ["127.0.0.1:8470"] # if you run `layerwatch review`
