apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "nacre.name" . }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "nacre.labels" . | nindent 4 }}
data: {{- merge (dict "gateway.toml" (include "nacre.settings" .)) .Values.files | include "nacre.texts" | nindent 2 }}
