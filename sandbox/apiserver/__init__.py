"""The part of the Kubernetes API that Berth uses, in memory."""
