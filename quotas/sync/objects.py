"""Reads and writes the synced objects: Queue, ResourceQuota, and the device policy with its binding.

Each write names the version that was read, so it never overwrites a newer one.
"""

import json
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from kube import kinds, labels
from kube.client import Connection
from kube.errors import NotFound, Rejected
from kube.labels import SYNCED_FOR
from kube.quantities import format_amount, parse_amount
from resources.models import DeviceType

Raw = dict[str, Any]

QUOTA_NAME = "berth"

_CONTAINERS = "object.spec.containers + (has(object.spec.initContainers) ? object.spec.initContainers : [])"
_SELECTOR = "has(object.spec.nodeSelector) ? object.spec.nodeSelector : {}"

QUEUE, QUOTA = "Queue", "ResourceQuota"
POLICY, BINDING = "ValidatingAdmissionPolicy", "ValidatingAdmissionPolicyBinding"
KINDS = {
    QUEUE: kinds.QUEUES.untyped(),
    QUOTA: kinds.RESOURCE_QUOTAS.untyped(),
    BINDING: kinds.VALIDATING_ADMISSION_POLICY_BINDINGS.untyped(),
    POLICY: kinds.VALIDATING_ADMISSION_POLICIES.untyped(),
}


class NotOurs(Exception):
    """An object has the name that Berth would use, but not its installation's label."""


@dataclass(frozen=True)
class SyncedObjects:
    """One installation's synced objects in one cluster. Each `write` method returns whether it changed anything."""

    connection: Connection
    installation: str
    cluster_id: int

    def read(self, kind: str, name: str, namespace: str = "") -> Raw | None:
        try:
            found = self.connection.get(KINDS[kind], name, namespace=namespace)
        except NotFound:
            return None
        self._require_ours(found["metadata"].get("labels") or {})
        return found

    def list_all(self, kind: str) -> list[Raw]:
        ours = self.connection.list(KINDS[kind], labels=f"{labels.INSTALLATION}={self.installation}")
        return [each for each in ours if self._is_marked(each)]

    def write_queue(self, stored: Raw | None, capability: Mapping[str, int]) -> bool:
        """Only updates the Queue, which is created with the project's first job."""
        if stored is None:
            return False
        spec = stored.get("spec") or {}
        return self._write_amounts(QUEUE, stored, spec, "capability", capability)

    def write_quota(self, stored: Raw | None, namespace: str, hard: Mapping[str, int]) -> bool:
        if stored:
            # The rest of the spec is dropped, since a scope would exempt pods.
            return self._write_amounts(QUOTA, stored, {}, "hard", hard)
        try:
            self._require_ours(self.connection.get(kinds.NAMESPACES, namespace).metadata.labels)
        except NotFound:
            return False
        self._create(QUOTA, QUOTA_NAME, {"hard": _format_amounts(hard)}, namespace)
        return True

    def write_spec(self, kind: str, name: str, spec: Raw) -> bool:
        if (stored := self.read(kind, name)) is None:
            self._create(kind, name, spec)
        elif stored.get("spec") != spec or not self._is_marked(stored):
            self._replace(kind, stored, spec)
        else:
            return False
        return True

    def remove(self, kind: str, stored: Raw) -> None:
        """Deletes a synced object. A Queue stays, and only loses its capability."""
        metadata = stored["metadata"]
        if kind == QUEUE:
            spec = {key: value for key, value in stored.get("spec", {}).items() if key != "capability"}
            self._replace(kind, stored, spec, marked=False)
        else:
            self.connection.delete(
                KINDS[kind], metadata["name"], uid=metadata["uid"], namespace=metadata.get("namespace", "")
            )

    def _write_amounts(self, kind: str, stored: Raw, rest: Raw, key: str, wanted: Mapping[str, int]) -> bool:
        spec = stored.get("spec") or {}
        present = {name: _parse_stored_amount(name, text) for name, text in (spec.get(key) or {}).items()}
        if present == wanted and spec.keys() <= {*rest, key} and self._is_marked(stored):
            return False
        try:
            self._replace(kind, stored, {**rest, key: _format_amounts(wanted)})
        except Rejected:
            # If a limit cannot be widened, it is removed, since it could stop an admitted job.
            if any(name not in wanted or amount < wanted[name] for name, amount in present.items()):
                with suppress(Rejected, NotFound):
                    self.remove(kind, stored)
            raise
        return True

    def _create(self, kind: str, name: str, spec: Raw, namespace: str = "") -> None:
        metadata = {
            "labels": {labels.INSTALLATION: self.installation},
            "annotations": {SYNCED_FOR: str(self.cluster_id)},
        }
        version = KINDS[kind].group.removeprefix("/apis/").removeprefix("/api/")
        body = {"apiVersion": version, "kind": kind, "metadata": {"name": name, **metadata}, "spec": spec}
        self.connection.create(KINDS[kind], body, namespace=namespace)

    def _replace(self, kind: str, stored: Raw, spec: Raw, *, marked: bool = True) -> None:
        metadata = stored["metadata"]
        annotations = {key: value for key, value in (metadata.get("annotations") or {}).items() if key != SYNCED_FOR}
        annotations |= {SYNCED_FOR: str(self.cluster_id)} if marked else {}
        body = {**stored, "metadata": {**metadata, "annotations": annotations}, "spec": spec}
        self.connection.replace(KINDS[kind], metadata["name"], body, namespace=metadata.get("namespace", ""))

    def _is_marked(self, stored: Raw) -> bool:
        return (stored["metadata"].get("annotations") or {}).get(SYNCED_FOR) == str(self.cluster_id)

    def _require_ours(self, found_labels: Mapping[str, str]) -> None:
        if found_labels.get(labels.INSTALLATION) != self.installation:
            raise NotOurs


def _format_amounts(amounts: Mapping[str, int]) -> dict[str, str]:
    return {name: format_amount(name, amount) for name, amount in amounts.items()}


def _parse_stored_amount(name: str, text: object) -> int:
    """Returns -1 for an unreadable amount. That is below any wanted amount, so the amount is written again."""
    try:
        return parse_amount(name, str(text))
    except ValueError:
        return -1


def policy_name(installation: str, project: int) -> str:
    return f"berth-{installation}-{project}"


def policy_spec(installation: str, namespace: str, types: Iterable[DeviceType], open_types: Collection[str]) -> Raw:
    """Builds the ValidatingAdmissionPolicy that limits external pods in a project's namespace to its device types.

    Every default is written out, so that the spec equals what the API server stores.
    """
    allowed: defaultdict[str, list[DeviceType]] = defaultdict(list)
    extras = set()
    for each in types:
        is_open = each.name in open_types
        extras |= set(each.extra_resources) if is_open else set()
        for resource in each.sharing_plugin.resources if each.sharing_plugin else {each.resource} - {""}:
            allowed[resource] += [each] if is_open else []
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"], "scope": "*"}
    others = {"key": labels.INSTALLATION, "operator": "NotIn", "values": [installation]}
    validations = [_validation(resource, allowed[resource]) for resource in sorted(allowed.keys() - extras)]
    return {
        "failurePolicy": "Fail",
        "matchConstraints": {
            "matchPolicy": "Equivalent",
            "namespaceSelector": {
                "matchLabels": {labels.INSTALLATION: installation, "kubernetes.io/metadata.name": namespace}
            },
            # A selector exempts Berth's own pods, so that no error in an expression can refuse one.
            "objectSelector": {"matchExpressions": [others]},
            "resourceRules": [rule],
        },
        "variables": [{"name": "containers", "expression": _CONTAINERS}, {"name": "selector", "expression": _SELECTOR}],
        "validations": validations or [{"expression": "true"}],
    }


def binding_spec(name: str) -> Raw:
    return {"policyName": name, "validationActions": ["Deny"]}


def _validation(resource: str, types: list[DeviceType]) -> Raw:
    """Checks limits only, since Kubernetes requires a limit for every device that a pod requests."""
    name = json.dumps(resource)
    asks = (
        "variables.containers.exists(c, has(c.resources) && has(c.resources.limits)"
        f" && {name} in c.resources.limits && string(c.resources.limits[{name}]) != '0')"
    )
    selectors = [",".join(f"{key}={value}" for key, value in sorted(each.node_selector.items())) for each in types]
    message = f"A pod that asks for {resource} here needs one of these node selectors: {'; '.join(selectors)}"
    return {
        "expression": " || ".join([f"!{asks}", *map(_selects, types)]),
        "message": message if types else f"No device type with {resource} is open to this project.",
        "reason": "Forbidden",
    }


def _selects(device_type: DeviceType) -> str:
    pairs = [(json.dumps(key), json.dumps(value)) for key, value in sorted(device_type.node_selector.items())]
    terms = [f"{key} in variables.selector && variables.selector[{key}] == {value}" for key, value in pairs]
    return f"({' && '.join(terms) or 'true'})"
