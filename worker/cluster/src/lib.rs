//! The worker's side of Kubernetes.
