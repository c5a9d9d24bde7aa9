"""This is the only package that talks to Kubernetes. It does not use Django."""
