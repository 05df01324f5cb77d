apiVersion: v2
name: tailrace
description: "Database replication: a full load, then every change, exactly once"
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
