{{/* It leaves room for "-monitor" in a Service's 63 characters. */}}
{{- define "nacre.name" -}}
{{ contains "nacre" .Release.Name | ternary .Release.Name (print .Release.Name "-nacre") | trunc 55 | trimSuffix "-" }}
{{- end }}

{{- define "nacre.image" -}}
{{ .Values.image | default (print "nacre:" .Chart.AppVersion) }}
{{- end }}

{{- define "nacre.sandboxNamespace" -}}
{{ .Values.sandboxNamespace | default .Release.Namespace }}
{{- end }}

{{- define "nacre.selector" -}}
app.kubernetes.io/name: nacre
app.kubernetes.io/instance: {{ quote .Release.Name }}
{{- end }}

{{- define "nacre.labels" -}}
{{ include "nacre.selector" . }}
app.kubernetes.io/version: {{ quote .Chart.AppVersion }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* A map of strings. toYaml gives nothing at all for one with a control character. */}}
{{- define "nacre.texts" -}}
{{- range $name, $text := . -}}
{{ quote $name }}: {{ quote $text }}
{{ end -}}
{{- end }}

{{/*
A value in TOML. Helm's toToml writes 5 from a values file as 5.0. JSON's strings and numbers are
TOML's, but for a bare DEL.
*/}}
{{- define "nacre.toml" -}}
{{- $parts := list -}}
{{- if kindIs "map" . -}}
  {{- range $name, $value := . -}}
    {{- $parts = append $parts (printf "%s = %s" (include "nacre.toml" $name) (include "nacre.toml" $value)) -}}
  {{- end -}}
  {{- printf "{%s}" (join ", " $parts) -}}
{{- else if kindIs "slice" . -}}
  {{- range . -}}{{- $parts = append $parts (include "nacre.toml" .) -}}{{- end -}}
  {{- printf "[%s]" (join ", " $parts) -}}
{{- else -}}
  {{- toRawJson . | replace "\x7f" "\\u007f" -}}
{{- end -}}
{{- end }}

{{/* gateway.toml: the operator's settings and the chart's, which the schema keeps apart. */}}
{{- define "nacre.settings" -}}
{{- $tcp := dict "listen" "0.0.0.0:17670" -}}
{{- if .Values.tls.secret -}}
  {{- if .Values.tls.names -}}
    {{- fail "tls.names has no effect on the certificate in tls.secret: leave one out" -}}
  {{- end -}}
  {{- $tcp = merge $tcp (dict "certificate" "/run/nacre/tls/tls.crt" "key" "/run/nacre/tls/tls.key") -}}
{{- else -}}
  {{- $name := include "nacre.name" . -}}
  {{- $near := printf "%s.%s" $name .Release.Namespace -}}
  {{- $own := list $name $near (print $near ".svc") (print $near ".svc.cluster.local") -}}
  {{- $_ := set $tcp "names" (concat $own .Values.tls.names) -}}
{{- end -}}

{{- $database := dict "key_file" "/run/nacre/key/key" -}}
{{- if .Values.key.previousSecret -}}
  {{- if not .Values.key.secret -}}
    {{- fail "key.previousSecret needs key.secret, with the new key" -}}
  {{- end -}}
  {{- $_ := set $database "previous_key_file" "/run/nacre/previous-key/key" -}}
{{- end -}}
{{- if .Values.database.secret -}}
  {{- $_ := set $database "url_file" "/run/nacre/database/url" -}}
{{- end -}}

{{- $image := include "nacre.image" . -}}
{{- $pods := dict "nacre_image" $image "namespace" (include "nacre.sandboxNamespace" .) -}}
{{- $_ := set $pods "image_pull_policy" .Values.imagePullPolicy -}}
{{- $_ := set $pods "image_pull_secrets" .Values.imagePullSecrets -}}
{{- if kindIs "string" .Values.uid -}}{{- $_ := set $pods "uid" .Values.uid -}}{{- end -}}

{{- $all := dict "version" 1 "driver" "kubernetes" "image" $image "kubernetes" $pods -}}
{{- $all = merge $all (dict "tcp" $tcp "database" $database "monitor" (dict "listen" "0.0.0.0:9090")) -}}
{{- if hasKey .Values.settings "console" -}}
  {{- $_ := set $all "console" (dict "listen" "0.0.0.0:8443") -}}
{{- end -}}
{{- range $name, $value := mergeOverwrite $all (deepCopy .Values.settings) -}}
{{ $name }} = {{ include "nacre.toml" $value }}
{{ end -}}
{{- end }}
