"""A simulated Kubernetes cluster with Volcano, for the demo and the tests. See docs/sandbox.md."""

from sandbox.client import Api
from sandbox.cluster import Sandbox
from sandbox.errors import ApiError
from sandbox.pretend import PretendRuntime
from sandbox.runtime import Launch, LogLine, Outcome, Process, Runtime, Scripted
from sandbox.standins import StandIns

__all__ = [
    "Api",
    "ApiError",
    "Launch",
    "LogLine",
    "Outcome",
    "PretendRuntime",
    "Process",
    "Runtime",
    "Sandbox",
    "Scripted",
    "StandIns",
]
