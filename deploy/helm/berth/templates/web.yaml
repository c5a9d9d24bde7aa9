{{- define "berth.webContainer" -}}
ports:
  - {name: http, containerPort: 8000}
startupProbe:
  httpGet: {path: /healthz, port: http}
  periodSeconds: 2
  timeoutSeconds: 5
  failureThreshold: 60
readinessProbe:
  httpGet: {path: /readyz, port: http}
  timeoutSeconds: 5
livenessProbe:
  httpGet: {path: /healthz, port: http}
  timeoutSeconds: 5
  failureThreshold: 6
lifecycle:
  preStop: # Requests still arrive until the Ingress has heard that the pod is going.
    exec: {command: [sleep, "5"]}
{{- end }}
{{- include "berth.deployment" (dict
  "root" .
  "component" "web"
  "command" (printf "berth-admin serve --web-only --host=0.0.0.0 --port=8000 --workers=%d" (int .Values.web.processes))
  "replicas" (.Values.maintenance | ternary 0 .Values.web.replicas)
  "resources" .Values.web.resources
  "container" (include "berth.webContainer" .)
) }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ include "berth.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "berth.labels" . | nindent 4 }}
spec:
  selector:
    {{- include "berth.selector" . | nindent 4 }}
    app.kubernetes.io/component: web
  ports:
    - {name: http, port: 80, targetPort: http}
