"""A job's states, and the codes of its reasons and events. Each code is declared once, with its traits."""

from enum import Enum, StrEnum, auto
from typing import Any, Self

from django.db import models
from django.utils.translation import gettext_lazy as _


class State(models.TextChoices):
    """The states of a job, in the order in which it passes through them."""

    QUEUED = "queued", _("Queued")
    SCHEDULING = "scheduling", _("Scheduling")
    STARTING = "starting", _("Starting")
    RUNNING = "running", _("Running")
    STOPPING = "stopping", _("Stopping")
    SUCCEEDED = "succeeded", _("Succeeded")
    FAILED = "failed", _("Failed")
    CANCELLED = "cancelled", _("Cancelled")


IN_PROGRESS = (State.SCHEDULING, State.STARTING, State.RUNNING)  # The job has an open attempt that is not stopping.
FINAL = (State.SUCCEEDED, State.FAILED, State.CANCELLED)
UNSUCCESSFUL = (State.FAILED, State.CANCELLED)
UNFINISHED = tuple(state for state in State if state not in FINAL)


class RetryClass(Enum):
    """How `jobs.lifecycle.retries` treats an attempt that ends with a code. Each class is counted separately."""

    NONE = auto()  # The code earns no retry and no backoff.
    FAILURE = auto()  # The job itself failed, which uses up one of its `retries`.
    DISRUPTION = auto()  # The cluster took a worker away. A job with `retries` or `requeue` runs again.
    TIME_LIMIT = auto()  # A job with a total time runs again while some of it is left, and uses up no retry.
    REQUEUE = auto()  # The job has asked for another attempt, which uses up no retry.
    NODE_REFUSAL = auto()  # A kubelet refused a pod before the command ran, so any job may be tried again.
    REJECTION = auto()  # The cluster refused the manifest. One more attempt goes without Berth's added privileges.
    WITHDRAWAL = auto()  # The attempt never got its nodes, and Berth takes it back to the queue.


class Trait(Enum):
    FAILED_PLACEMENT = auto()  # The metrics count a "starts now" forecast that ends this way as not placed.
    ALLOWS_OVERFLOW = auto()  # The problem lies with this cluster, so another cluster may start the job.


class RunCode(StrEnum):
    """Why a job waits or ended, for reasons that do not come from the planner. See also `planning.reasons`."""

    retry_class: RetryClass
    traits: list[Trait]

    def __new__(cls, value: str, *traits: Any) -> Self:
        member = str.__new__(cls, value)
        member._value_, [member.retry_class, *member.traits] = value, traits
        return member

    # A queued job is not eligible.
    HELD = "held", RetryClass.NONE
    NOT_GRANTED = "not_granted", RetryClass.NONE
    DEPENDENCIES_PENDING = "dependencies_pending", RetryClass.NONE
    DEPENDENCY_NEVER_MET = "dependency_never_met", RetryClass.NONE

    # A forecast carries these as notes.
    NO_OUTPUT_FOLDER = "no_output_folder", RetryClass.NONE
    PRIORITY_UNUSED = "priority_unused", RetryClass.NONE
    MAY_BE_PREEMPTED = "may_be_preempted", RetryClass.NONE
    FIRST_OF_ARRAY = "first_of_array", RetryClass.NONE
    GOES_ELSEWHERE = "goes_elsewhere", RetryClass.NONE
    MAY_OVERFLOW = "may_overflow", RetryClass.NONE
    VOLUMES_ELSEWHERE = "volumes_elsewhere", RetryClass.NONE
    LIMITED_FOR_BUDGET = "limited_for_budget", RetryClass.NONE
    FRAMEWORK_CHOSEN = "framework_chosen", RetryClass.NONE
    VARIABLES_LEFT_OUT = "variables_left_out", RetryClass.NONE

    # The cluster has not taken or placed the job.
    SITE_PAUSED = "site_paused", RetryClass.NONE
    CLUSTER_UNREACHABLE = "cluster_unreachable", RetryClass.NONE
    CLUSTER_SILENT = "cluster_silent", RetryClass.NONE, Trait.FAILED_PLACEMENT
    CLUSTER_NOT_READY = "cluster_not_ready", RetryClass.WITHDRAWAL, Trait.FAILED_PLACEMENT, Trait.ALLOWS_OVERFLOW
    WAITING_FOR_VOLCANO = "waiting_for_volcano", RetryClass.NONE
    NOT_PLACED = "not_placed", RetryClass.WITHDRAWAL, Trait.FAILED_PLACEMENT
    REJECTED = "rejected", RetryClass.REJECTION, Trait.FAILED_PLACEMENT

    # The pods are placed, but the command has not started.
    WAITING_FOR_WORKERS = "waiting_for_workers", RetryClass.NONE
    WORKERS_UNREACHABLE = "workers_unreachable", RetryClass.NONE
    NODE_REFUSED = "node_refused", RetryClass.NODE_REFUSAL, Trait.FAILED_PLACEMENT
    IMAGE_UNAVAILABLE = "image_unavailable", RetryClass.NONE
    VOLUME_UNAVAILABLE = "volume_unavailable", RetryClass.NONE
    CODE_UNAVAILABLE = "code_unavailable", RetryClass.FAILURE
    INPUTS_UNAVAILABLE = "inputs_unavailable", RetryClass.FAILURE
    SETUP_FAILED = "setup_failed", RetryClass.FAILURE
    PROGRAM_MISSING = "program_missing", RetryClass.NONE
    SECRET_UNAVAILABLE = "secret_unavailable", RetryClass.NONE
    CANNOT_START = "cannot_start", RetryClass.NONE
    START_TOO_SLOW = "start_too_slow", RetryClass.NONE

    # The program or the cluster ends the run.
    WORKER_FAILED = "worker_failed", RetryClass.FAILURE
    OUT_OF_MEMORY = "out_of_memory", RetryClass.FAILURE
    OUT_OF_DISK = "out_of_disk", RetryClass.FAILURE
    REQUEUED_ITSELF = "requeued_itself", RetryClass.REQUEUE
    EVICTED = "evicted", RetryClass.DISRUPTION
    NODE_SILENT = "node_silent", RetryClass.NONE
    NODE_LOST = "node_lost", RetryClass.DISRUPTION
    DELETED_OUTSIDE = "deleted_outside", RetryClass.NONE
    STOPPED_BY_VOLCANO = "stopped_by_volcano", RetryClass.NONE

    # Berth ends the run.
    PREEMPTED = "preempted", RetryClass.NONE
    NODE_DRAINED = "node_drained", RetryClass.NONE
    TIME_LIMIT = "time_limit", RetryClass.TIME_LIMIT
    IDLE = "idle", RetryClass.NONE
    IDLE_DEVICES = "idle_devices", RetryClass.NONE
    SHELL_EXITED = "shell_exited", RetryClass.NONE
    CANCELLED = "cancelled", RetryClass.NONE
    OWNER_DEACTIVATED = "owner_deactivated", RetryClass.NONE
    OWNER_LEFT_PROJECT = "owner_left_project", RetryClass.NONE
    PODS_STUCK = "pods_stuck", RetryClass.NONE
    OUTCOME_LOST = "outcome_lost", RetryClass.NONE

    # The output folder was not collected whole, or may not be.
    RESULTS_AT_RISK = "results_at_risk", RetryClass.NONE
    RESULTS_TOO_LARGE = "results_too_large", RetryClass.NONE
    RESULTS_LOST = "results_lost", RetryClass.NONE


# After these, a job that is queued again goes on from its checkpoint, and waits like a new job.
GOES_ON = (RunCode.TIME_LIMIT, RunCode.REQUEUED_ITSELF)
# A node may be to blame for these. With the first two, the kubelet or the runtime did not get to the command.
START_FAILURES = (RunCode.NODE_REFUSED, RunCode.CANNOT_START, RunCode.WORKER_FAILED)


class FolderCode(StrEnum):
    """What a job takes over from the job that it resumes, is a clone of, or depends on. These are notes and events."""

    RESUMES_PART = "resumes_part"
    RESUMES_LATER_JOB = "resumes_later_job"
    FOLDER_NOT_RESTORED = "folder_not_restored"
    SAME_COMMIT = "same_commit"
    COMMIT_UNKNOWN = "commit_unknown"
    DEPENDENCIES_DROPPED = "dependencies_dropped"
    PARENT_UNREADABLE = "parent_unreadable"
    TOO_MANY_PARENTS = "too_many_parents"


class SessionCode(StrEnum):
    """What a session's owner is told before it starts, and before it ends."""

    SESSION_LIMITS = "session_limits"
    LASTING_FOLDERS = "lasting_folders"
    IDLE_WARNING = "idle_warning"
    DEADLINE_WARNING = "deadline_warning"


class LateCause(StrEnum):
    """Why a promised start was missed, if the planner could not foresee it. See also `planning.reasons.Cause`."""

    SCHEDULER_STOPPED = "scheduler_stopped"
    CLUSTER_UNREACHABLE = "cluster_unreachable"
    NOT_PLACED = "not_placed"
    SLOW_START = "slow_start"


class PromiseBasis(StrEnum):
    """What a promised start includes, or why a waiting job has none."""

    PROMISED = "promised"
    NOT_OLDEST = "not_oldest"
    PREEMPTIBLE = "preemptible"
    NO_TIME_LIMITS = "no_time_limits"
    OUTSIDE_BERTH = "outside_berth"


class EventCode(StrEnum):
    """The steps of a job's timeline. The event that says why an attempt stopped has a `RunCode` instead."""

    SUBMITTED = "submitted"
    RESUMES = "resumes"
    RESUMED = "resumed"
    CORRECTED = "corrected"
    RELEASED = "released"
    PRIORITY_SET = "priority_set"
    TIME_LIMIT_SET = "time_limit_set"
    DEPENDENCIES_MET = "dependencies_met"
    OVERFLOWED = "overflowed"
    RETURNED = "returned"
    ADMITTED = "admitted"
    PLACED = "placed"
    STARTED = "started"
    NODE_ANSWERS = "node_answers"
    NODE_SET_ASIDE = "node_set_aside"
    DEVICES_IDLE = "devices_idle"
    KEPT = "kept"
    RESULTS_COLLECTED = "results_collected"
    REQUEUED = "requeued"
    FINISHED = "finished"
