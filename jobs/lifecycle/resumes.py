"""Jobs that go on in the output folder of an ended job.

The jobs that have worked in one folder form a chain: each names the one before it in `resume_from`, and the one after
it in `resumed_by`. A resume is always added at the end, once the last job has ended. So a folder has one writer.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any

from django.db.models import Case, Q, When
from django.utils.translation import gettext as _
from more_itertools import chunked, consecutive_groups

from accounts.models import User
from core.errors import InvalidField
from filestore.models import Tree, end_of_grace
from jobs.codes import UNSUCCESSFUL, EventCode, FolderCode
from jobs.lifecycle.events import build_event, events_save
from jobs.lifecycle.output_folders import (
    Damage,
    OutputFolder,
    group_caveats,
    load_latest_resumes,
    load_output_folders,
)
from jobs.manifests.storage import build_output_mount
from jobs.messages import reason_message
from jobs.models import JOB_FIELDS, Event, Job, Results
from jobs.models.jobs import Origin
from jobs.policy import EffectivePolicy
from jobs.spec import JobSpec
from jobs.validators import parse_indices
from planning.reasons import Reason, reason

_BATCH_SIZE = 200


class CannotResume(InvalidField):
    """The form shows it at a field. The API answers with its own status and code."""

    def __init__(
        self, code: str, message: str, *, field: str = "resumeFrom", status: int = HTTPStatus.CONFLICT
    ) -> None:
        super().__init__(field, message)
        self.code, self.status = code, status


@dataclass(frozen=True)
class Resume:
    """What a new job or array goes on from."""

    asked_for: int  # The id that the user gave.
    folders: list[OutputFolder]  # One for each new job, in the order of their indices.
    volume: str | None  # As in `Origin`.
    caveats: dict[int, str]  # Maps the id of a resumed job to why its folder may not be as it left it.
    skipped: int  # The number of the array's jobs that were asked for and are not run again.

    @property
    def indices(self) -> list[int]:
        return [each.job.array_index for each in self.folders if each.job.array_index is not None]

    def columns(self) -> dict[str, Any]:
        """Returns what the first new job's row has in place of, or beside, the submitted fields."""
        columns = self.links(self.folders[0].job)
        text = _format_indices(self.indices)
        if self.skipped and len(text) <= (JOB_FIELDS["array_indices"].column.max_length or 0):
            columns["array_indices"] = text
        return columns

    def links(self, previous: Job) -> dict[str, Any]:
        indices = previous.origin["indices"] if previous.origin else previous.array_indices
        return {
            "resume_from": previous.pk,
            "origin": Origin(job=previous.output_id, volume=self.volume, indices=indices),
        }

    def notes(self) -> Iterator[Reason]:
        if self.skipped:
            yield reason(FolderCode.RESUMES_PART, count=len(self.folders), size=len(self.folders) + self.skipped)
        elif not self.indices and (latest := self.folders[0].job.pk) != self.asked_for:
            yield reason(FolderCode.RESUMES_LATER_JOB, asked=self.asked_for, job=latest)
        yield from group_caveats(FolderCode.FOLDER_NOT_RESTORED, self.caveats.items())


def check_owner(user: User, job: Job) -> None:
    if job.user_id != user.pk:  # The new job writes into the owner's folder.
        message = _("Only the job's owner can resume it. Clone it instead.")
        raise CannotResume("not_yours", message, status=HTTPStatus.FORBIDDEN)


def load_resume(user: User, spec: JobSpec, policy: EffectivePolicy) -> Resume:
    """Raises InvalidField if the job that `spec` names cannot be resumed with these fields."""
    named = Job.objects.visible_to(user).slim().filter(pk=spec.resume_from or 0).first()
    if named is None:
        raise InvalidField("resumeFrom", _("There is no job %(id)s in your projects.") % {"id": spec.resume_from})
    check_owner(user, named)
    if named.project.name != spec.project:
        message = _("A resume stays in the project %(name)s, which has its output folder. Clone the job instead.")
        raise InvalidField("resumeFrom", message % {"name": named.project.name})
    if spec.sweep != named.sweep:
        message = _("A resume keeps its sweep, since each output folder belongs to its values. Clone the job instead.")
        raise InvalidField("sweep", message)

    latest = load_latest_resumes(_list_asked_jobs(named, spec))
    jobs = _choose_jobs(named, sorted(latest.values(), key=lambda job: job.array_index or 0))
    folders = list(load_output_folders(jobs).values())
    volume = _find_volume(folders)
    caveats = dict(_list_caveats(folders, user, policy, volume))
    if len(caveats) == len(jobs) and set(caveats.values()) <= {Damage.LOST, Damage.EXPIRED}:
        cause = reason_message(group_caveats(FolderCode.FOLDER_NOT_RESTORED, caveats.items())[0])
        raise CannotResume("results_gone", _("%(cause)s To start from nothing, clone the job.") % {"cause": cause})
    return Resume(named.pk, folders, volume, caveats, skipped=len(latest) - len(jobs))


def _list_asked_jobs(named: Job, spec: JobSpec) -> list[int]:
    if named.array_id is None:
        if spec.array_indices:
            raise InvalidField(
                "arrayIndices", _("Job %(id)s is not an array, so its resume cannot be one.") % {"id": named.pk}
            )
        return [named.pk]
    wanted = set(parse_indices(spec.array_indices) if spec.array_indices else ())
    members = Job.objects.filter(array=named.array_id).values_list("pk", "array_index")
    ids = [pk for pk, index in members if index in wanted]
    if not (ids and wanted.issubset(parse_indices(named.array_indices))):
        message = _("Give indices of the array that is resumed, which has %(indices)s.")
        raise InvalidField("arrayIndices", message % {"indices": named.array_indices})
    return ids


def _choose_jobs(named: Job, latest: list[Job]) -> list[Job]:
    """One job is resumed however it ended. Of several, those are resumed that failed or were cancelled."""
    if len(latest) > 1:
        if failed := [job for job in latest if job.state in UNSUCCESSFUL]:
            return failed
        message = _("No job of the array %(id)s is left that failed or was cancelled, so there is nothing to resume.")
        raise CannotResume("nothing_failed", message % {"id": named.array_id})
    [job] = latest
    if job.finished:
        return latest
    if job.pk == named.pk:
        raise CannotResume("not_ended", _("Job %(id)s has not ended. Wait for it, or cancel it.") % {"id": job.pk})
    message = _("Job %(id)s already goes on in this output folder, and has not ended.")
    raise CannotResume("already_resumed", message % {"id": job.pk})


def _find_volume(folders: list[OutputFolder]) -> str | None:
    volumes = {each.volume for each in folders} - {None}
    if len(volumes) > 1:
        message = _("The array's output folders are on different volumes. Resume its jobs in parts, by their indices.")
        raise CannotResume("volumes_differ", message)
    return next(iter(volumes), None)


def _list_caveats(
    folders: list[OutputFolder], user: User, policy: EffectivePolicy, volume_name: str | None
) -> Iterator[tuple[int, str]]:
    """Raises CannotResume if the new job would not get the volume that has the folders."""
    mount = None
    if volume_name:
        volume = policy.with_output_volume(volume_name).output_volume
        mount = volume and build_output_mount(volume, user)
        if not mount or any(each.mount and each.mount.sub_path != mount.sub_path for each in folders):
            message = _(
                "The output folder is on the volume %(name)s, which the new job would lack or could not write to as "
                "before. Keep that volume, or clone the job to start in a new folder."
            )
            raise CannotResume("output_volume_missing", message % {"name": volume_name})
    for each in folders:
        if each.damage:
            yield each.job.pk, each.damage
        elif mount and each.mount and each.mount.source != mount.source:
            yield each.job.pk, "volume_changed"
        elif each.volume == "" and not each.tree:
            yield each.job.pk, "no_files"


def resume_record(*, resume: Resume, ids: Sequence[int]) -> list[Event]:
    """Links the jobs that were just saved, in the order of their indices, to those that they resume.

    Raises CannotResume if another request has resumed one of those meanwhile.
    """
    pairs = list(zip(resume.folders, ids, strict=True))
    for batch in chunked(sorted(pairs, key=lambda pair: pair[0].job.pk), _BATCH_SIZE):
        unresumed = Job.objects.filter(pk__in=[folder.job.pk for folder, _new in batch], resumed_by=None)
        resumed_by = Case(*(When(Q(pk=folder.job.pk), then=new) for folder, new in batch))
        if unresumed.update(resumed_by=resumed_by) != len(batch):
            raise CannotResume("already_resumed", _("Another request has just resumed this job."))
    later = [Job(pk=new, **resume.links(folder.job)) for folder, new in pairs[1:]]
    Job.objects.bulk_update(later, ["resume_from", "origin"], batch_size=_BATCH_SIZE)
    kept = [Results(job_id=new, tree=folder.tree) for folder, new in pairs if folder.tree]
    trees = {each.tree_id for each in kept}
    # The rows' locks make expiry wait, and then see the new jobs.
    if Tree.objects.unexpired().filter(pk__in=trees).update(keep_until=end_of_grace()) != len(trees):
        raise CannotResume("results_gone", _("The job's results have expired, together with its logs."))
    Results.objects.bulk_create(kept, batch_size=_BATCH_SIZE)

    events = []
    for folder, new in pairs:
        old = folder.job.pk
        caveats = [(old, resume.caveats[old])] if old in resume.caveats else []
        events += [build_event(old, reason(EventCode.RESUMED, job=new))]
        events += [build_event(new, reason(EventCode.RESUMES, job=old))]
        events += [build_event(new, why) for why in group_caveats(FolderCode.FOLDER_NOT_RESTORED, caveats)]
    return events_save(events)


def _format_indices(indices: list[int]) -> str:
    runs = (list(run) for run in consecutive_groups(indices))
    return ",".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)
