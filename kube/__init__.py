"""The only package that talks to Kubernetes. It knows nothing of Django."""
