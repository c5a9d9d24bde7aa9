"""What a member can choose from when they describe a job."""

from dataclasses import dataclass
from functools import cached_property

from accounts.models import Membership, Project
from jobs.models import ProjectPolicy, Volume
from jobs.policy.book import PolicyBook
from jobs.policy.catalogue import Entry
from quotas.selectors import owner_of
from resources.models import Cluster


@dataclass(frozen=True)
class Options:
    policy: ProjectPolicy
    volumes: list[Volume]
    images: list[Entry]
    run_as_user: int | None
    run_as_group: int | None
    project: Project

    @cached_property
    def clusters(self) -> list[Cluster]:
        """Its home first."""
        return [link.cluster for link in self.project.cluster_links.select_related("cluster")]

    def clusters_with(self, volume: Volume) -> list[Cluster]:
        return [*self.clusters[:1], *(each for each in self.clusters[1:] if each.pk in volume.also_in)]


def options_of(membership: Membership) -> Options:
    owner = owner_of(membership)
    book = PolicyBook([owner])
    open_types = list(membership.project.quotas.values_list("device_type__name", flat=True))
    images = [entry for entry in book.catalogue.entries if any(map(entry.runs_on, open_types))]
    policy, volumes = book.policy(owner.project), book.volumes(owner.project)
    return Options(policy, volumes, images, *book.fixed_ids(owner), membership.project)
