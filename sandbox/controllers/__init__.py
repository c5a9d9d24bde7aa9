"""Stand-ins for Volcano and the kubelet. They are ordinary API clients, so they also drive a real kube-apiserver."""

from sandbox.controllers.manager import FakeControllers

__all__ = ["FakeControllers"]
