"""Reads and writes the mirrors. Each write names the version that was read, so it overwrites no newer one."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from kube import kinds, labels
from kube.client import Connection
from kube.errors import NotFound, Rejected
from kube.kinds import Kind
from kube.quantities import format_amount, parse_amount

Raw = dict[str, Any]

QUOTA_NAME = "berth"
# Its value is the cluster's id. Berth has two for one Kubernetes cluster if two entries lead there.
MIRRORED = "berth/mirrored-for"


def _whole(kind: Kind[Any]) -> Kind[Raw]:
    """With every field, so that a write drops none."""
    return Kind(kind.group, kind.plural, Raw)


QUEUE, QUOTA = "Queue", "ResourceQuota"
POLICY, BINDING = "ValidatingAdmissionPolicy", "ValidatingAdmissionPolicyBinding"
KINDS = {
    QUEUE: _whole(kinds.QUEUES),
    QUOTA: _whole(kinds.RESOURCE_QUOTAS),
    BINDING: _whole(kinds.VALIDATING_ADMISSION_POLICY_BINDINGS),
    POLICY: _whole(kinds.VALIDATING_ADMISSION_POLICIES),
}


class NotOurs(Exception):
    """An object has the name that Berth would use, but not its installation's label."""


@dataclass(frozen=True)
class Mirrors:
    """One installation's, in one cluster. A write returns whether it changed anything."""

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

    def written(self, kind: str) -> list[Raw]:
        ours = self.connection.list(KINDS[kind], labels=f"{labels.INSTALLATION}={self.installation}")
        return [each for each in ours if self._is_marked(each)]

    def write_queue(self, stored: Raw | None, capability: Mapping[str, int]) -> bool:
        """The Queue itself comes with the project's first job."""
        if stored is None:
            return False
        spec = stored.get("spec") or {}
        return self._write_amounts(QUEUE, stored, spec, "capability", capability)

    def write_quota(self, stored: Raw | None, namespace: str, hard: Mapping[str, int]) -> bool:
        if stored:
            # Nothing else of its spec is kept: a scope would exempt pods.
            return self._write_amounts(QUOTA, stored, {}, "hard", hard)
        try:
            self._require_ours(self.connection.get(kinds.NAMESPACES, namespace).metadata.labels)
        except NotFound:
            return False
        self._create(QUOTA, QUOTA_NAME, {"hard": _spelt(hard)}, namespace)
        return True

    def write_spec(self, kind: str, name: str, spec: Raw) -> bool:
        if (stored := self.read(kind, name)) is None:
            self._create(kind, name, spec)
        elif stored.get("spec") != spec or not self._is_marked(stored):
            self._replace(kind, stored, spec)
        else:
            return False
        return True

    def lift(self, kind: str, stored: Raw) -> None:
        """A Queue stays, without its capability."""
        about = stored["metadata"]
        if kind == QUEUE:
            spec = {key: value for key, value in stored.get("spec", {}).items() if key != "capability"}
            self._replace(kind, stored, spec, marked=False)
        else:
            self.connection.delete(KINDS[kind], about["name"], uid=about["uid"], namespace=about.get("namespace", ""))

    def _write_amounts(self, kind: str, stored: Raw, rest: Raw, key: str, wanted: Mapping[str, int]) -> bool:
        spec = stored.get("spec") or {}
        present = {name: _amount(name, text) for name, text in (spec.get(key) or {}).items()}
        if present == wanted and spec.keys() <= {*rest, key} and self._is_marked(stored):
            return False
        try:
            self._replace(kind, stored, {**rest, key: _spelt(wanted)})
        except Rejected:
            # No mirror is better than one that would stop an admitted job.
            if any(name not in wanted or amount < wanted[name] for name, amount in present.items()):
                with suppress(Rejected, NotFound):
                    self.lift(kind, stored)
            raise
        return True

    def _create(self, kind: str, name: str, spec: Raw, namespace: str = "") -> None:
        marks = {"labels": {labels.INSTALLATION: self.installation}, "annotations": {MIRRORED: str(self.cluster_id)}}
        version = KINDS[kind].group.removeprefix("/apis/").removeprefix("/api/")
        body = {"apiVersion": version, "kind": kind, "metadata": {"name": name, **marks}, "spec": spec}
        self.connection.create(KINDS[kind], body, namespace=namespace)

    def _replace(self, kind: str, stored: Raw, spec: Raw, *, marked: bool = True) -> None:
        about = stored["metadata"]
        notes = {key: value for key, value in (about.get("annotations") or {}).items() if key != MIRRORED}
        notes |= {MIRRORED: str(self.cluster_id)} if marked else {}
        body = {**stored, "metadata": {**about, "annotations": notes}, "spec": spec}
        self.connection.replace(KINDS[kind], about["name"], body, namespace=about.get("namespace", ""))

    def _is_marked(self, stored: Raw) -> bool:
        return (stored["metadata"].get("annotations") or {}).get(MIRRORED) == str(self.cluster_id)

    def _require_ours(self, marks: Mapping[str, str]) -> None:
        if marks.get(labels.INSTALLATION) != self.installation:
            raise NotOurs


def _spelt(amounts: Mapping[str, int]) -> dict[str, str]:
    return {name: format_amount(name, amount) for name, amount in amounts.items()}


def _amount(name: str, text: object) -> int:
    """Below any wanted amount if it cannot be read, so that it is written anew."""
    try:
        return parse_amount(name, str(text))
    except ValueError:
        return -1
