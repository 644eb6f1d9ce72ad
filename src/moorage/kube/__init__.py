"""The Kubernetes API client: credentials, requests, list and watch."""
