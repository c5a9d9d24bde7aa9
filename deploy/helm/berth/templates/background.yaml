{{- /* The heartbeat stops while Redis is down, but the watches keep working. So a restart comes only after ten minutes. */}}
{{- define "berth.heartbeat" -}}
readinessProbe:
  exec: {command: [sh, -c, 'find "$BERTH_HEARTBEAT_FILE" -mmin -1 | grep -q .']}
  timeoutSeconds: 5
livenessProbe:
  exec: {command: [sh, -c, 'find "$BERTH_HEARTBEAT_FILE" -mmin -1 | grep -q .']}
  timeoutSeconds: 5
  periodSeconds: 60
  failureThreshold: 10
{{- end }}
{{- $worker := "celery --quiet --app=berth worker --queues=%s --without-mingle --without-gossip" }}
{{- range $component, $command := dict
  "worker" (printf $worker "celery --concurrency=8")
  "collector" (printf $worker "collector --pool=threads --concurrency=8 --prefetch-multiplier=16")
  "planner" (printf $worker "planner --pool=threads --concurrency=32 --prefetch-multiplier=16")
  "beat" "celery --quiet --app=berth beat"
}}
{{- $own := get $.Values $component }}
---
{{ include "berth.deployment" (dict
  "root" $
  "component" $component
  "command" $command
  "replicas" ($.Values.maintenance | ternary 0 (dig "replicas" 1 $own))
  "resources" $own.resources
  "alone" (eq $component "beat")
  "container" (include "berth.heartbeat" $)
) }}
{{- end }}
