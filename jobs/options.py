"""What a member can choose from when they describe a job."""

from dataclasses import dataclass

from accounts.models import Membership
from jobs.catalogue import Entry
from jobs.models import ProjectPolicy, Volume
from jobs.policy import PolicyBook
from quotas.selectors import owner_of


@dataclass(frozen=True)
class Options:
    policy: ProjectPolicy
    volumes: list[Volume]
    images: list[Entry]
    run_as_user: int | None
    run_as_group: int | None


def options_of(membership: Membership) -> Options:
    owner = owner_of(membership)
    book = PolicyBook([owner])
    open_types = list(membership.project.quotas.values_list("device_type__name", flat=True))
    images = [entry for entry in book.catalogue.entries if any(map(entry.runs_on, open_types))]
    return Options(book.policy(owner.project), book.volumes(owner.project), images, *book.fixed_ids(owner))
