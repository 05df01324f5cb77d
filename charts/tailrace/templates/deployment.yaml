apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "tailrace.name" . }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "tailrace.labels" . | nindent 4 }}
spec:
  replicas: 1
  # Workers run on while the operator is away.
  strategy: {type: Recreate}
  selector:
    matchLabels: {{- include "tailrace.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (include "tailrace.labels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      annotations: {{- toYaml .Values.podAnnotations | nindent 8 }}
    spec:
      serviceAccountName: {{ include "tailrace.serviceAccount" . }}
      imagePullSecrets: {{- toYaml .Values.imagePullSecrets | nindent 8 }}
      nodeSelector: {{- toYaml .Values.nodeSelector | nindent 8 }}
      tolerations: {{- toYaml .Values.tolerations | nindent 8 }}
      affinity: {{- toYaml .Values.affinity | nindent 8 }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: operator
          image: {{ include "tailrace.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [/usr/local/bin/tailrace-operator]
          args:
            - {{ print "--image=" (include "tailrace.image" .) | quote }}
            - --image-pull-policy={{ .Values.image.pullPolicy }}
            - --release-timeout={{ .Values.releaseTimeout }}
            {{- range .Values.namespaces }}
            - --namespace={{ . }}
            {{- end }}
          ports:
            - {name: metrics, containerPort: 9090}
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
          resources: {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
