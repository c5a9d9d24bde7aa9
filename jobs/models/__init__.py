from jobs.models.jobs import JOB_KINDS, Attempt, Event, Framework, Job, Obstacle
from jobs.models.logs import Log, LogPiece
from jobs.models.policy import Image, ProjectPolicy, Volume, VolumeKind

__all__ = [
    "JOB_KINDS",
    "Attempt",
    "Event",
    "Framework",
    "Image",
    "Job",
    "Log",
    "LogPiece",
    "Obstacle",
    "ProjectPolicy",
    "Volume",
    "VolumeKind",
]
