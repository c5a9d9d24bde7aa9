"""Serves the part of the Kubernetes API that Berth uses, from memory."""
