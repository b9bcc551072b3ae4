{{- $name := include "nacre.name" . }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "nacre.labels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  namespace: {{ include "nacre.sandboxNamespace" . | quote }}
  labels: {{- include "nacre.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [pods, persistentvolumeclaims]
    verbs: [create, list, deletecollection]
  - apiGroups: [""]
    resources: [services, secrets]
    verbs: [create, deletecollection]
  - apiGroups: [""]
    resources: [events]
    verbs: [list]
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [create, list, deletecollection]
  {{- if dig "kubernetes" "agent_sandbox" true .Values.settings }}
  - apiGroups: [agents.x-k8s.io]
    resources: [sandboxes]
    verbs: [create, list, deletecollection]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}
  namespace: {{ include "nacre.sandboxNamespace" . | quote }}
  labels: {{- include "nacre.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ $name }}
subjects:
  - kind: ServiceAccount
    name: {{ $name }}
    namespace: {{ quote .Release.Namespace }}
