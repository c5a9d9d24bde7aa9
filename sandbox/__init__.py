"""A simulated Kubernetes cluster with Volcano, for the demo and the tests. See docs/sandbox.md."""

from sandbox.client import Api
from sandbox.cluster import Sandbox
from sandbox.controllers.manager import FakeControllers
from sandbox.objects import ApiError
from sandbox.runtime import FakeRuntime, Launch, LogLine, Outcome, Process, Runtime, Scripted

__all__ = [
    "Api",
    "ApiError",
    "FakeControllers",
    "FakeRuntime",
    "Launch",
    "LogLine",
    "Outcome",
    "Process",
    "Runtime",
    "Sandbox",
    "Scripted",
]
