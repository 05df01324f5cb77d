# One image holds the operator and the worker.
image:
  repository: tailrace
  # By default, the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent

# For the operator's own pod. Workers name theirs in spec.worker.imagePullSecrets.
imagePullSecrets: []

crds:
  # Install and upgrade the CRDs. Uninstalling the chart keeps them, and with them every task.
  install: true

# The namespaces to serve. By default, all.
namespaces: []

# How long a deleted task waits for its source to be released.
releaseTimeout: 2m

resources:
  requests:
    cpu: 20m
    memory: 64Mi
nodeSelector: {}
tolerations: []
affinity: {}
podLabels: {}
podAnnotations: {}
