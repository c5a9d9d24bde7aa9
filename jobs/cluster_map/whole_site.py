"""The top level: each device type summed over the clusters that a viewer may see."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from jobs.cluster_map.sections import Section
from jobs.cluster_map.selectors import ClusterMap
from jobs.cluster_map.sums import NodeSums
from resources.models import DeviceType


@dataclass(frozen=True)
class SiteType:
    device_type: DeviceType
    tally: NodeSums
    clusters: int
    stale: bool


@dataclass(frozen=True)
class WholeSite:
    clusters: int
    stale_clusters: int
    types: list[SiteType]


def whole_site(maps: Sequence[ClusterMap]) -> WholeSite:
    """A cluster that has gone silent counts as it was last seen."""
    stale = {each.name for each in maps if each.freshness.stale}
    by_type: defaultdict[DeviceType, list[Section]] = defaultdict(list)
    for section in (section for each in maps for section in each.sections):
        by_type[section.device_type].append(section)
    types = [
        SiteType(
            device_type=device_type,
            tally=NodeSums.sum_of([part.tally for part in parts]),
            clusters=len(parts),
            stale=any(part.cluster in stale for part in parts),
        )
        for device_type, parts in by_type.items()
    ]
    types.sort(key=lambda each: (not each.device_type.resource, each.device_type.name.casefold()))
    return WholeSite(len(maps), len(stale), types)
