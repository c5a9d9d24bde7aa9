"""Volcano's three kinds as custom resources without schemas: enough for a real API server to store them."""

import os
from pathlib import Path

import yaml

from sandbox.kinds import JOB, POD_GROUP, QUEUE


def volcano_crds():
    """Volcano's own definitions if BERTH_TEST_CRDS names a folder that holds them, else the small ones."""
    if not (folder := os.environ.get("BERTH_TEST_CRDS")):
        return [_definition(kind) for kind in (JOB, POD_GROUP, QUEUE)]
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
