{{- if .Values.maintenance }}
{{ include "berth.deployment" (dict
  "root" .
  "component" "maintenance"
  "command" "sleep infinity"
  "replicas" 1
  "resources" .Values.commands.resources
) }}
{{- end }}
