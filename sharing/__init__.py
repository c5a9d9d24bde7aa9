"""How each device plugin spells a share of a card. Plain Python: no Django, no I/O."""

from sharing.base import Backstop, Dialect, PodAsk, Units
from sharing.cgpu import Cgpu
from sharing.hami import Hami
from sharing.mgpu import Mgpu
from sharing.totals import Totals
from sharing.volcano_vgpu import VolcanoVgpu

__all__ = ["DIALECTS", "NAMES", "Backstop", "Dialect", "PodAsk", "Units", "dialect_of"]

DIALECTS: dict[str, type[Dialect]] = {each.name: each for each in (VolcanoVgpu, Hami, Totals, Mgpu, Cgpu)}
NAMES = tuple(DIALECTS)


def dialect_of(name: str, *, resource: str, memory_factor: int = 1) -> Dialect:
    if name not in DIALECTS:
        raise ValueError(f"{name!r} is none of {', '.join(NAMES)}")
    return DIALECTS[name](resource, memory_factor)
