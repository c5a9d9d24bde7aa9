"""Volcano's kinds as custom resources without schemas: enough for a real API server to store them."""

import os
from pathlib import Path

import yaml

from sandbox.kinds import JOB, POD_GROUP, QUEUE, Kind

# Berth uses none of these, but Volcano's own programs do not start without them.
_OTHER_KINDS = (
    Kind("Command", "commands", "bus.volcano.sh/v1alpha1"),
    Kind("Numatopology", "numatopologies", "nodeinfo.volcano.sh/v1alpha1", namespaced=False),
)


def volcano_crds():
    """Volcano's own definitions where the folder BERTH_TEST_CRDS holds them, else the small ones."""
    small = [_definition(kind) for kind in (JOB, POD_GROUP, QUEUE, *_OTHER_KINDS)]
    return list({each["metadata"]["name"]: each for each in (*small, *_own_definitions())}.values())


def _own_definitions():
    if not (folder := os.environ.get("BERTH_TEST_CRDS")):
        return []
    files = sorted(Path(folder).glob("*.yaml"))
    if not files:
        raise FileNotFoundError(f"BERTH_TEST_CRDS is {folder}, which holds no .yaml files")
    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    return [document for file in files for document in yaml.load_all(file.read_text(), loader) if document]


def _definition(kind):
    version = {
        "name": kind.api_version.rpartition("/")[2],
        "served": True,
        "storage": True,
        "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}},
        "subresources": {"status": {}} if kind.split_status else {},
    }
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": kind.qualified},
        "spec": {
            "group": kind.group,
            "scope": "Namespaced" if kind.namespaced else "Cluster",
            "names": {"kind": kind.name, "plural": kind.plural},
            "versions": [version],
        },
    }
