{{- define "tailrace.name" -}}
{{ if contains "tailrace" .Release.Name }}{{ .Release.Name }}{{ else }}{{ .Release.Name }}-tailrace{{ end }}-operator
{{- end }}

{{/* A worker's account is tailrace-<task>, so no task's name can lead to this one. */}}
{{- define "tailrace.serviceAccount" -}}
operator-{{ .Release.Name }}
{{- end }}

{{- define "tailrace.image" -}}
{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end }}

{{- define "tailrace.selector" -}}
app.kubernetes.io/name: tailrace
app.kubernetes.io/instance: {{ .Release.Name }}
app.kubernetes.io/component: operator
{{- end }}

{{- define "tailrace.labels" -}}
{{ include "tailrace.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}
