from enum import StrEnum


class RunCode(StrEnum):
    """Why a job that Berth has admitted waits, or ended as it did. The planner's codes are in `planning.reasons`."""

    CLUSTER_UNREACHABLE = "cluster_unreachable"
    CLUSTER_NOT_READY = "cluster_not_ready"
    WAITING_FOR_VOLCANO = "waiting_for_volcano"
    NOT_PLACED = "not_placed"
    REJECTED = "rejected"

    IMAGE_UNAVAILABLE = "image_unavailable"
    VOLUME_UNAVAILABLE = "volume_unavailable"
    CANNOT_START = "cannot_start"

    WORKER_FAILED = "worker_failed"
    OUT_OF_MEMORY = "out_of_memory"
    EVICTED = "evicted"
    NODE_LOST = "node_lost"
    DELETED_OUTSIDE = "deleted_outside"
    STOPPED_BY_VOLCANO = "stopped_by_volcano"

    CANCELLED = "cancelled"
    PODS_STUCK = "pods_stuck"
