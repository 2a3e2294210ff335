// moorage apply monitoring -f examples/tanka/environments/default --create-namespace --tla-code replicas=2
local app = import 'app.libsonnet';

function(replicas=1) {
  prometheus: app.new('prometheus', 'prom/prometheus:v3.5.0', 9090),
  grafana: app.new('grafana', 'grafana/grafana:12.1.0', 3000, replicas),
}
