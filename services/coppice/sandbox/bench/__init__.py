"""The benchmark: times an operator, and the API server's own limit, through the Kubernetes API."""
