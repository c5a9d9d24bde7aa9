{{- if .Values.serviceMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "berth.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "berth.labels" . | nindent 4 }}
    {{- with .Values.serviceMonitor.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels: {{- include "berth.selector" . | nindent 6 }}
  endpoints:
    - port: http
      path: /metrics
      authorization:
        credentials: {name: {{ .Values.secret | quote }}, key: BERTH_METRICS_TOKEN}
{{- end }}
