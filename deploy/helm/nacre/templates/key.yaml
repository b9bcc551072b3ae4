{{- if not .Values.key.secret }}
{{- $name := print (include "nacre.name" .) "-key" }}
# Without this key the database is of no use. So it outlives the release, and it is immutable: a
# tool that renders the chart with no cluster to look in makes another key, and must fail to apply it.
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "nacre.labels" . | nindent 4 }}
  annotations:
    helm.sh/resource-policy: keep
immutable: true
data:
  key: {{ lookup "v1" "Secret" .Release.Namespace $name | dig "data" "key" (randBytes 32 | b64enc) | quote }}
{{- end }}
