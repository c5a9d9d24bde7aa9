"""What Huawei's scheduler plugin and HCCL need of a job on Ascend chips."""

from collections.abc import Sequence

from jobs.manifests.names import Manifest
from jobs.models import Job
from planning.cluster import Node


def add_ascend(manifest: Manifest, job: Job, nodes: Sequence[Node]) -> None:
    """Amend a finished Volcano Job. `nodes` are the planned ones, or the type's when there is no plan."""
