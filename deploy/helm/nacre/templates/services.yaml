apiVersion: v1
kind: Service
metadata:
  name: {{ include "nacre.name" . }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "nacre.labels" . | nindent 4 }}
  {{- with .Values.service.annotations }}
  annotations: {{- include "nacre.texts" . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "nacre.selector" . | nindent 4 }}
  ports:
    - name: api
      port: {{ .Values.service.port }}
      targetPort: api
    {{- if hasKey .Values.settings "console" }}
    - name: console
      port: {{ .Values.service.consolePort }}
      targetPort: console
    {{- end }}
---
# Apart from the other, as it asks for no identity and must stay inside the cluster.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "nacre.name" . }}-monitor
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "nacre.labels" . | nindent 4 }}
spec:
  publishNotReadyAddresses: true # an interceptor fetches the gateway's keys while that starts
  selector: {{- include "nacre.selector" . | nindent 4 }}
  ports:
    - name: monitor
      port: 9090
      targetPort: monitor
