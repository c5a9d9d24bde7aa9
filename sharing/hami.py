"""HAMi: amounts are of each card, and only its own scheduler can place the pod."""

from collections.abc import Sequence

from sharing.base import Backstop, Dialect, PodAsk

SCHEDULER = "hami-scheduler"
ONLY_THESE_CARDS = "nvidia.com/use-gpuuuid"


class Hami(Dialect):
    name = "hami"
    usual_resource = "nvidia.com/gpu"
    per_card = True
    # Its scheduler binds pods one by one, so half of a job could hold cards while it waits for the rest.
    most_nodes = 1

    @property
    def cores_resource(self) -> str:
        return "nvidia.com/gpucores"

    @property
    def memory_resource(self) -> str:
        return "nvidia.com/gpumem"

    @property
    def annotation_unit(self) -> int:
        return 1

    def pod(self, cards: int, cores: int, memory_mib: int, card_ids: Sequence[str] = ()) -> PodAsk:
        pinned = {ONLY_THESE_CARDS: ",".join(card_ids)} if card_ids and all(card_ids) else {}
        return PodAsk(super().pod(cards, cores, memory_mib).resources, pinned, SCHEDULER)

    def backstop(self, cards: int, cores: int, memory_mib: int) -> Backstop:
        """HAMi itself reads the `limits.` keys, and multiplies by the cards. Nodes advertise only the count."""
        amounts = super().backstop(cards, cores, memory_mib).queue
        own = {f"limits.{name}": amounts[name] for name in (self.cores_resource, self.memory_resource)}
        return Backstop({self.resource: cards}, {f"requests.{self.resource}": cards, **own})
