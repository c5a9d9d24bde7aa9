"""Makes a job from an earlier one. A clone starts in a new output folder, and a resume goes on in the old one."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from accounts.models import User
from jobs.actions.submit import SubmitResult, job_submit
from jobs.codes import FolderCode
from jobs.credentials import JobCopy
from jobs.lifecycle.dependencies import drop_ended, follow_resumes
from jobs.lifecycle.resumes import check_owner
from jobs.models import Attempt, Job
from jobs.spec import JobSpec
from jobs.spec.serializers import JobBody, copy_job_body
from jobs.validators import COMMIT
from planning.reasons import Reason, reason

_GIT_FIELDS = ("gitRepository", "gitRevision", "gitSecret")


class NewJob(NamedTuple):
    copy: JobCopy  # Its body is one for `POST /jobs`.
    notes: list[Reason]  # These say how it differs from the original, besides the variables that were left out.
    # The original's values of the fields that were adjusted to the state of other jobs. A repeated request is
    # recognised by these, since that state can change in between.
    unadjusted: dict[str, Any]

    @property
    def all_notes(self) -> list[Reason]:
        return [*self.copy.notes, *self.notes]

    def parse_spec(self) -> JobSpec:
        return JobBody.parse_spec(self.copy.body)


def build_clone(job: Job, *, by: User, changes: Mapping[str, Any], alone: bool = False) -> NewJob:
    new = NewJob(_copy_with(job, by, changes, alone=alone), [], {})
    if "dependencies" not in changes:
        new.copy.body["dependencies"] = kept = drop_ended(job.dependencies)
        new.unadjusted["dependencies"] = job.dependencies
        if dropped := sorted({each["job"] for each in job.dependencies if each not in kept}):
            new.notes.append(reason(FolderCode.DEPENDENCIES_DROPPED, jobs=dropped, count=len(dropped)))
    return new


def build_resume(job: Job, *, by: User, changes: Mapping[str, Any], alone: bool = False) -> NewJob:
    """A resume keeps the dependencies that were met, so that it finds its parents' folders again."""
    check_owner(by, job)
    new = NewJob(_copy_with(job, by, {**changes, "resumeFrom": job.pk}, alone=alone), [], {})
    if "dependencies" not in changes:
        new.copy.body["dependencies"] = follow_resumes(job.dependencies)
        new.unadjusted["dependencies"] = job.dependencies
    keeps_git = new.copy.body["gitRepository"] == job.git_repository and "gitRevision" not in changes
    if job.git_repository and keeps_git and not COMMIT.fullmatch(job.git_revision):
        commits = _load_commits(job, alone=alone)
        if len(commits) == 1 and (commit := next(iter(commits))):
            new.copy.body["gitRevision"], new.unadjusted["git_revision"] = commit, job.git_revision
            new.notes.append(reason(FolderCode.SAME_COMMIT, commit=commit[:12], job=job.pk))
        elif commits:
            new.notes.append(reason(FolderCode.COMMIT_UNKNOWN, revision=job.git_revision or "HEAD", job=job.pk))
    return new


def copy_submit(*, user: User, new: NewJob, **options: Any) -> SubmitResult:
    """`options` are those of `job_submit`."""
    spec = new.parse_spec()
    return job_submit(user=user, spec=spec, as_asked=spec.replace(**new.unadjusted), notes=new.all_notes, **options)


def _copy_with(job: Job, by: User, changes: Mapping[str, Any], *, alone: bool) -> JobCopy:
    body, left_out = copy_job_body(job, by=by, alone=alone)
    if "nodes" in changes:
        del body["kind"]  # The kind follows from the new size.
    if changes.get("sweep"):
        body["arrayIndices"] = None
    if changes.get("codeSnapshot"):
        body |= dict.fromkeys(_GIT_FIELDS)
    if changes.get("gitRepository"):
        body["codeSnapshot"] = None
    given = changes["env"] if isinstance(changes.get("env"), Mapping) else {}
    return JobCopy({**body, **changes}, [name for name in left_out if name not in given])


def _load_commits(job: Job, *, alone: bool) -> set[str | None]:
    """Returns what the workers of each job's last start checked out. None stands for a commit that is not known."""
    attempts = Attempt.objects.filter(job__array=job) if job.leads_array and not alone else job.attempts.all()
    latest = dict(attempts.exclude(started_at=None).order_by("number").values_list("job", "workers"))
    return {worker.get("commit") for workers in latest.values() for worker in workers}
