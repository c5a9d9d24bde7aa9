"""Builds the Volcano Job from a job's validated fields. No part of a pod spec comes from a user."""

from jobs.manifests.names import CONTAINER, GIT_CONTAINER, Manifest, decisive_pod_names, pod_names, secret_name
from jobs.manifests.volcano_job import build_manifest

__all__ = ["CONTAINER", "GIT_CONTAINER", "Manifest", "build_manifest", "decisive_pod_names", "pod_names", "secret_name"]
