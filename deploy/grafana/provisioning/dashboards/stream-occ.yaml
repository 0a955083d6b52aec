apiVersion: 1
providers:
  - name: stream-occ
    type: file
    options:
      path: /etc/grafana/dashboards
