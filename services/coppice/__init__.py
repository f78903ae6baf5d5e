"""Coppice: a Kubernetes operator for multi-node AI inference."""
