from jobs.models.jobs import (
    JOB_KINDS,
    After,
    ArrayRole,
    Attempt,
    BatchSystem,
    Event,
    Framework,
    Job,
    JobQuerySet,
    Obstacle,
)
from jobs.models.logs import Log, LogPiece, MaskedValue
from jobs.models.policy import Image, ProjectPolicy, Volume, VolumeKind
from jobs.models.queue import Publication, QueuePlan, RunHistory
from jobs.models.sweeping import FullSweep, Leftover
from jobs.models.tallies import Tally
from jobs.models.templates import JobTemplate

__all__ = [
    "JOB_KINDS",
    "After",
    "ArrayRole",
    "Attempt",
    "BatchSystem",
    "Event",
    "Framework",
    "FullSweep",
    "Image",
    "Job",
    "JobQuerySet",
    "JobTemplate",
    "Leftover",
    "Log",
    "LogPiece",
    "MaskedValue",
    "Obstacle",
    "ProjectPolicy",
    "Publication",
    "QueuePlan",
    "RunHistory",
    "Tally",
    "Volume",
    "VolumeKind",
]
