from enum import StrEnum

from django.db import models
from django.utils.translation import gettext_lazy as _


class RunCode(StrEnum):
    """Why a job waits or ended as it did, where the planner is not the one to say. See also `planning.reasons`."""

    HELD = "held"
    NOT_GRANTED = "not_granted"
    DEPENDENCIES_PENDING = "dependencies_pending"
    DEPENDENCY_NEVER_MET = "dependency_never_met"

    # Notes of a forecast.
    NO_OUTPUT_FOLDER = "no_output_folder"
    PRIORITY_UNUSED = "priority_unused"
    MAY_BE_PREEMPTED = "may_be_preempted"
    FIRST_OF_ARRAY = "first_of_array"
    GOES_ELSEWHERE = "goes_elsewhere"
    MAY_OVERFLOW = "may_overflow"
    VOLUMES_ELSEWHERE = "volumes_elsewhere"
    VARIABLES_LEFT_OUT = "variables_left_out"

    SITE_PAUSED = "site_paused"
    CLUSTER_UNREACHABLE = "cluster_unreachable"
    CLUSTER_SILENT = "cluster_silent"
    CLUSTER_NOT_READY = "cluster_not_ready"
    WAITING_FOR_VOLCANO = "waiting_for_volcano"
    NOT_PLACED = "not_placed"
    REJECTED = "rejected"

    WAITING_FOR_WORKERS = "waiting_for_workers"
    WORKERS_UNREACHABLE = "workers_unreachable"
    NODE_REFUSED = "node_refused"
    IMAGE_UNAVAILABLE = "image_unavailable"
    VOLUME_UNAVAILABLE = "volume_unavailable"
    CODE_UNAVAILABLE = "code_unavailable"
    SECRET_UNAVAILABLE = "secret_unavailable"
    CANNOT_START = "cannot_start"
    START_TOO_SLOW = "start_too_slow"

    WORKER_FAILED = "worker_failed"
    OUT_OF_MEMORY = "out_of_memory"
    OUT_OF_DISK = "out_of_disk"
    EVICTED = "evicted"
    NODE_SILENT = "node_silent"
    NODE_LOST = "node_lost"
    DELETED_OUTSIDE = "deleted_outside"
    STOPPED_BY_VOLCANO = "stopped_by_volcano"

    PREEMPTED = "preempted"
    TIME_LIMIT = "time_limit"
    CANCELLED = "cancelled"
    OWNER_DEACTIVATED = "owner_deactivated"
    OWNER_LEFT_PROJECT = "owner_left_project"
    PODS_STUCK = "pods_stuck"
    OUTCOME_LOST = "outcome_lost"


class EventCode(StrEnum):
    """The steps of a timeline. Why an attempt stopped is told there by its RunCode."""

    SUBMITTED = "submitted"
    CORRECTED = "corrected"
    RELEASED = "released"
    PRIORITY_SET = "priority_set"
    DEPENDENCIES_MET = "dependencies_met"
    OVERFLOWED = "overflowed"
    RETURNED = "returned"
    ADMITTED = "admitted"
    PLACED = "placed"
    STARTED = "started"
    NODE_ANSWERS = "node_answers"
    REQUEUED = "requeued"
    FINISHED = "finished"


class State(models.TextChoices):
    QUEUED = "queued", _("Queued")
    SCHEDULING = "scheduling", _("Scheduling")
    STARTING = "starting", _("Starting")
    RUNNING = "running", _("Running")
    STOPPING = "stopping", _("Stopping")
    SUCCEEDED = "succeeded", _("Succeeded")
    FAILED = "failed", _("Failed")
    CANCELLED = "cancelled", _("Cancelled")


IN_PROGRESS = (State.SCHEDULING, State.STARTING, State.RUNNING)  # In the order that a job passes them.
FINAL = (State.SUCCEEDED, State.FAILED, State.CANCELLED)
UNFINISHED = tuple(state for state in State if state not in FINAL)
