"""Fakes Volcano and the kubelet with ordinary API clients, which therefore also work on a real kube-apiserver."""

from sandbox.controllers.manager import FakeControllers

__all__ = ["FakeControllers"]
