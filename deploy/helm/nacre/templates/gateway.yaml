{{- $name := include "nacre.name" . }}
{{- $secrets := dict "key" (.Values.key.secret | default (print $name "-key")) }}
{{- range $use, $secret := dict "previous-key" .Values.key.previousSecret "database" .Values.database.secret "tls" .Values.tls.secret }}
{{- if $secret }}{{ $_ := set $secrets $use $secret }}{{ end }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "nacre.labels" . | nindent 4 }}
spec:
  # A database has one gateway at a time. Sandboxes run on between two.
  replicas: 1
  strategy:
    type: Recreate
  selector:
    matchLabels: {{- include "nacre.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (include "nacre.labels" . | fromYaml) .Values.podLabels | include "nacre.texts" | nindent 8 }}
      {{- $digest := list (include "nacre.settings" .) .Values.files | toJson | sha256sum }}
      annotations: {{- merge (dict "nacre.dev/settings" $digest) .Values.podAnnotations | include "nacre.texts" | nindent 8 }}
    spec:
      serviceAccountName: {{ $name }}
      enableServiceLinks: false # their variables would begin with NACRE_
      shareProcessNamespace: true # pid 1 would not hear SIGTERM while it waits for its database
      securityContext:
        runAsNonRoot: true
        {{- if not (kindIs "string" .Values.uid) }}
        runAsUser: {{ int64 .Values.uid }}
        runAsGroup: {{ int64 .Values.uid }}
        fsGroup: {{ int64 .Values.uid }}
        {{- end }}
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile:
          type: RuntimeDefault
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      {{- range $field, $value := pick .Values "nodeSelector" "tolerations" "priorityClassName" }}
      {{- if $value }}
      {{ $field }}: {{ toJson $value }}
      {{- end }}
      {{- end }}
      containers:
        - name: gateway
          image: {{ include "nacre.image" . | quote }}
          imagePullPolicy: {{ .Values.imagePullPolicy }}
          {{- if .Values.maintenance }}
          command: [sleep, infinity]
          {{- else }}
          args: [gateway, serve, --config, /etc/nacre/gateway.toml]
          startupProbe: # it may be migrating, or waiting for its database
            httpGet: {path: /healthz, port: monitor}
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 600
          readinessProbe:
            httpGet: {path: /readyz, port: monitor}
            periodSeconds: 2
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: monitor}
            timeoutSeconds: 10
            failureThreshold: 6
          {{- end }}
          terminationMessagePolicy: FallbackToLogsOnError
          ports:
            - {name: api, containerPort: 17670}
            - {name: monitor, containerPort: 9090}
            {{- if hasKey .Values.settings "console" }}
            - {name: console, containerPort: 8443}
            {{- end }}
          env:
            {{- range $variable, $value := merge (dict "HOME" "/tmp" "XDG_STATE_HOME" "/var/lib") .Values.env }}
            - name: {{ quote $variable }}
              value: {{ replace "$" "$$" $value | quote }}
            {{- end }}
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: state, mountPath: /var/lib/nacre}
            - {name: tmp, mountPath: /tmp}
            - {name: settings, mountPath: /etc/nacre, readOnly: true}
            {{- range $use, $_ := $secrets }}
            - {name: {{ $use }}, mountPath: /run/nacre/{{ $use }}, readOnly: true}
            {{- end }}
            {{- range $number, $secret := .Values.secrets }}
            - {name: secret-{{ $number }}, mountPath: /etc/secrets/{{ $secret }}, readOnly: true}
            {{- end }}
      volumes:
        - name: state
          {{- if .Values.database.secret }}
          emptyDir: {}
          {{- else }}
          persistentVolumeClaim: {claimName: {{ $name }}}
          {{- end }}
        - name: tmp
          emptyDir: {}
        - name: settings
          configMap: {name: {{ $name }}}
        {{- range $use, $secret := $secrets }}
        - name: {{ $use }}
          secret: {secretName: {{ quote $secret }}, defaultMode: 0440}
        {{- end }}
        {{- range $number, $secret := .Values.secrets }}
        - name: secret-{{ $number }}
          secret: {secretName: {{ quote $secret }}, defaultMode: 0440}
        {{- end }}
