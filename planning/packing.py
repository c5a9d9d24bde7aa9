"""Which of the nodes that fit a job it gets."""

from collections.abc import Iterator, Sequence
from itertools import islice

from planning.columns import NodeSet, members
from planning.footprint import Footprint, Seats
from planning.request import device_share
from planning.room import Hold, Room
from planning.snapshot import CPU, Amounts


def pack(
    job: Footprint,
    places: list[Seats],
    room: Room,
    preferred: NodeSet = 0,
    *,
    later: Sequence[Room] = (),
    planned: Sequence[Hold] = (),
    last_resort: NodeSet = 0,
) -> tuple[Hold, ...]:
    """Of several racks or zones, the one with least to spare. Its cards or rings must be spare `later` too."""

    def free(position: int, resource: str) -> int:
        return min(each.free(resource).values[position] for each in (room, *later))

    def pick(among: NodeSet, count: int, needs: Amounts) -> list[int]:
        others = among & ~last_resort
        tiers = (others & preferred, others & ~preferred, among & last_resort)
        return list(islice((each for nodes in tiers if nodes for each in _ranked(job, nodes, needs, room)), count))

    def rank(seats: Seats) -> tuple[int, bool, int]:
        last_resorts_needed = max(0, job.nodes - (seats.workers & ~last_resort).bit_count())
        return last_resorts_needed, not seats.workers & preferred, seats.workers.bit_count()

    seats = min(places, key=rank)
    return job.with_parts(job.assign(seats, pick), free, planned)


def _ranked(job: Footprint, among: NodeSet, needs: Amounts, room: Room) -> Iterator[int]:
    """The fullest first, so that whole nodes stay free. Last, those whose other devices the pod would strand."""
    devices = room.free(job.pool.resource)
    share = job.index.remember(("share", job.pool.name), device_share, job.pool)
    stranding = []
    while among:
        equally_full = devices.lowest(among)
        among ^= equally_full
        left = devices.of(equally_full) - needs.get(job.pool.resource, 0)
        with_the_rest = {name: needs[name] + amount * left for name, amount in share.items()}
        sparing = equally_full & room.fits(with_the_rest) if left else equally_full
        stranding.append(equally_full ^ sparing)
        while sparing:
            tightest = room.free(CPU).lowest(sparing)
            sparing ^= tightest
            yield from members(tightest)
    for nodes in stranding:
        while nodes:
            roomiest = room.free(CPU).highest(nodes)
            nodes ^= roomiest
            yield from members(roomiest)
