{{- $account := include "tailrace.serviceAccount" . }}
{{- $role := printf "%s-%s" $account .Release.Namespace }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $account }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "tailrace.labels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $role }}
  labels: {{- include "tailrace.labels" . | nindent 4 }}
rules:
  - apiGroups: [tailrace.dev]
    resources: [endpoints]
    verbs: [get, list, watch]
  - apiGroups: [tailrace.dev]
    resources: [replicationtasks]
    verbs: [get, list, watch, patch]
  - apiGroups: [tailrace.dev]
    resources: [endpoints/status, replicationtasks/status]
    verbs: [patch]
  - apiGroups: [tailrace.dev]
    resources: [endpoints/finalizers, replicationtasks/finalizers]
    verbs: [update]
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch, create, delete]
  # Setting an owner on an object takes the right to delete it.
  - apiGroups: [""]
    resources: [serviceaccounts]
    verbs: [get, create, patch, delete]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [roles, rolebindings]
    verbs: [get, create, patch, delete]
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create, patch]
{{- range $namespace := .Values.namespaces | default (list "") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ if $namespace }}RoleBinding{{ else }}ClusterRoleBinding{{ end }}
metadata:
  name: {{ $role }}
  {{- if $namespace }}
  namespace: {{ $namespace | quote }}
  {{- end }}
  labels: {{- include "tailrace.labels" $ | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ $role }}
subjects:
  - kind: ServiceAccount
    name: {{ $account }}
    namespace: {{ $.Release.Namespace }}
{{- end }}
