"""What a worker asks of the plugin that shares its cards."""

from jobs.models import Job
from jobs.shares import terms_of
from planning.index import index_of
from planning.ledger import Placement
from planning.parts import cards_in
from planning.quota import Share
from resources.picture import Picture
from sharing import PodAsk


def card_ask(job: Job, placement: Placement, picture: Picture, *, binding: bool) -> PodAsk | None:
    """None unless the job takes cards of a type that can be shared."""
    device_type = job.device_type
    if not job.devices_per_node or (dialect := device_type.dialect) is None:
        return None
    whole = Share(100, picture.snapshot.pools[device_type.name].card_memory)
    share = terms_of(job.share, device_type.name, picture).share or whole
    index = index_of(picture.snapshot)
    planned = [
        index.nodes[index.position[hold.node]].cards[number].id
        for hold in (placement.holds if binding else ())
        for number in cards_in(hold.needs)
    ]
    return dialect.pod(job.devices_per_node, *share, list(filter(None, planned)))
