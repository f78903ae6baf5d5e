apiVersion: v2
name: coppice
description: A Kubernetes operator for multi-node AI inference that serves Grove's API
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.32.0-0"
