from jobs.models.jobs import JOB_KINDS, Attempt, Event, Framework, Job, Obstacle
from jobs.models.policy import Image, ProjectPolicy, Volume, VolumeKind

__all__ = [
    "JOB_KINDS",
    "Attempt",
    "Event",
    "Framework",
    "Image",
    "Job",
    "Obstacle",
    "ProjectPolicy",
    "Volume",
    "VolumeKind",
]
