"""The mistakes in names, labels and pod specs that a real API server would refuse."""

import re
from collections.abc import Callable

from sandbox.amounts import parse_amounts
from sandbox.kinds import NAMESPACE, SERVICE, Kind
from sandbox.objects import Json, dig

Lister = Callable[[Kind, str], list[Json]]  # the stored objects of a kind in a namespace

DNS_LABEL = re.compile(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?")
SERVICE_NAME = re.compile(r"[a-z]([-a-z0-9]{0,61}[a-z0-9])?")
DNS_SUBDOMAIN = re.compile(r"(?=.{1,253}$)[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*")
LABEL_VALUE = re.compile(r"([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?")


def metadata_problems(kind: Kind, metadata: Json) -> list[str]:
    problems = []
    name = metadata.get("name", "")
    if not {NAMESPACE: DNS_LABEL, SERVICE: SERVICE_NAME}.get(kind, DNS_SUBDOMAIN).fullmatch(name):
        problems.append(f'metadata.name: Invalid value: "{name}": must be a lowercase DNS name')
    for value in (metadata.get("labels") or {}).values():
        if not LABEL_VALUE.fullmatch(value):
            problems.append(f'metadata.labels: Invalid value: "{value}": must be at most 63 of A-Z a-z 0-9 - _ .')
    if not all(owner.get("uid") and owner.get("name") for owner in metadata.get("ownerReferences") or []):
        problems.append("metadata.ownerReferences: Required value: name and uid")
    return problems


def pod_spec_problems(spec: Json) -> list[str]:
    problems = [] if spec.get("containers") else ["spec.containers: Required value"]
    volumes = {volume["name"] for volume in spec.get("volumes") or []}
    for field in ("initContainers", "containers"):
        for index, container in enumerate(spec.get(field) or []):
            problems += [f"spec.{field}[{index}].{problem}" for problem in _container_problems(container, volumes)]
    return problems


def _container_problems(container: Json, volumes: set[str]) -> list[str]:
    problems = [f"{field}: Required value" for field in ("name", "image") if not container.get(field)]
    for mount in container.get("volumeMounts") or []:
        if mount["name"] not in volumes:
            problems.append(f'volumeMounts.name: Not found: "{mount["name"]}"')
    try:
        requests, limits = (parse_amounts(dig(container, f"resources.{side}")) for side in ("requests", "limits"))
    except ValueError as error:
        return [*problems, f"resources: Invalid value: {error}"]
    for name, amount in requests.items():
        if "/" in name and "kubernetes.io/" not in name and limits.get(name) != amount:
            problems.append(f"resources.requests: Invalid value: must be equal to {name} limit")
        elif amount > limits.get(name, amount):
            problems.append(f"resources.requests: Invalid value: must be less than or equal to {name} limit")
    return problems
