{{- if not .Values.database.secret }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ include "nacre.name" . }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "nacre.labels" . | nindent 4 }}
  annotations:
    helm.sh/resource-policy: keep
spec:
  accessModes: [ReadWriteOnce]
  {{- with .Values.database.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests:
      storage: {{ quote .Values.database.size }}
{{- end }}
