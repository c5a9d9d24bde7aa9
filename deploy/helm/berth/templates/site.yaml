{{- if and .Values.site (not .Values.maintenance) -}}
# This is a Secret, since a site file names people.
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "berth.name" . }}-site
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "berth.labels" . | nindent 4 }}
data:
  site.yaml: {{ .Values.site | b64enc }}
---
{{ include "berth.hook" (dict
  "root" .
  "component" "apply"
  "command" (printf "berth-admin apply --no-links --name=chart %s/etc/berth-site/site.yaml" (ternary "--force " "" .Values.siteForce))
  "when" "post"
  "site" true
) }}
{{- end }}
