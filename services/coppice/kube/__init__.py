"""Talking to the Kubernetes API: credentials, client, informer and work queue. Knows nothing of gangs."""
