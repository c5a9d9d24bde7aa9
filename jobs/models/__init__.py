from jobs.models.attempts import Attempt, Event
from jobs.models.background import AdmissionBlock, FullScan, MetricCounter, OutcomeCount, PendingCleanup
from jobs.models.choices import After, BatchSystem, BuiltIn, EmailOn, Framework, RunOn
from jobs.models.fields import JOB_FIELDS, JOB_KINDS
from jobs.models.impacts import JobImpact
from jobs.models.interactive import Application, LinkTicket, OpenProcess, Session
from jobs.models.jobs import ArrayRole, Job, JobQuerySet, JobTemplate
from jobs.models.logs import Log, LogPiece, MaskedValue
from jobs.models.policy import Image, ProjectPolicy, Volume, VolumeKind
from jobs.models.promises import ExtensionRecord, PromiseRevision, StartPromise
from jobs.models.queue import Publication, QueuePlan, RunHistory
from jobs.models.results import Results, Transfer

__all__ = [
    "JOB_FIELDS",
    "JOB_KINDS",
    "AdmissionBlock",
    "After",
    "Application",
    "ArrayRole",
    "Attempt",
    "BatchSystem",
    "BuiltIn",
    "EmailOn",
    "Event",
    "ExtensionRecord",
    "Framework",
    "FullScan",
    "Image",
    "Job",
    "JobImpact",
    "JobQuerySet",
    "JobTemplate",
    "LinkTicket",
    "Log",
    "LogPiece",
    "MaskedValue",
    "MetricCounter",
    "OpenProcess",
    "OutcomeCount",
    "PendingCleanup",
    "ProjectPolicy",
    "PromiseRevision",
    "Publication",
    "QueuePlan",
    "Results",
    "RunHistory",
    "RunOn",
    "Session",
    "StartPromise",
    "Transfer",
    "Volume",
    "VolumeKind",
]
