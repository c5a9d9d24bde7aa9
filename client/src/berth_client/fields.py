"""A job's fields as keyword arguments. Each is the API's field, spelt in snake case."""

import re
import shlex
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NotRequired, TypedDict


class Share(TypedDict, total=False):
    cores: int
    memory: str


class Dependency(TypedDict):
    job: int
    after: NotRequired[Literal["success", "failure", "any"]]


class Batch(TypedDict):
    system: Literal["slurm", "pbs"]
    tasks_per_node: NotRequired[int]
    arguments: NotRequired[Sequence[str]]


class JobFields(TypedDict, total=False):
    project: str
    device_type: str
    devices_per_node: int
    name: str
    image: str
    command: str | Sequence[str]  # Shell text, or words that reach the program as they are.
    batch: Batch | None
    kind: Literal["regular", "distributed"]
    nodes: int
    share: Share | None
    cpu: str | float
    memory: str
    shared_memory: str
    disk: str
    framework: str
    parameter_servers: int
    parameter_server_cpu: str
    parameter_server_memory: str
    env: Mapping[str, str]
    secrets: Sequence[str]
    git_repository: str
    git_revision: str
    git_secret: str
    working_directory: str
    volumes: Sequence[str] | None
    run_as_user: int | None
    run_as_group: int | None
    node_selector: Mapping[str, str]
    avoid_nodes: Sequence[str]
    tolerations: Sequence[str]
    topology_key: str
    time_limit_seconds: int | None
    retries: int
    priority: int
    preemptible: bool
    dependencies: Sequence[Dependency]
    array_indices: str
    array_max_running: int | None


def api_name(name: str) -> str:
    return re.sub("_([a-z])", lambda letter: letter[1].upper(), name)


def job_body(base: Mapping[str, Any] | None, fields: Mapping[str, Any]) -> dict[str, Any]:
    """`fields` laid over `base`, in the API's spelling."""
    body = {api_name(name): value for name, value in (base or {}).items()}
    if "nodes" in fields:
        body.pop("kind", None)  # It follows from the new size.
    body |= {api_name(name): value for name, value in fields.items()}
    if isinstance(body.get("command"), list | tuple):
        body["command"] = shell_text(body["command"])
    if body.get("batch"):
        body["batch"] = {api_name(name): value for name, value in body["batch"].items()}
    return body


def shell_text(words: Sequence[str]) -> str:
    # The server converts Windows line ends, unless quotes part the two characters.
    return shlex.join(words).replace("\r\n", "\r''\n")
