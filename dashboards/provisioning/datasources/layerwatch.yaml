# For /etc/grafana/provisioning/datasources. Grafana reads PROMETHEUS_URL from its own environment.
apiVersion: 1
datasources:
  - name: layerwatch-prometheus
    uid: layerwatch-prometheus
    type: prometheus
    access: proxy
    url: $PROMETHEUS_URL
    jsonData:
      timeInterval: 15s # Prometheus's scrape interval
