"""The text in which HAMi and Volcano publish a node's cards and a pod's part of them. Bad text raises ValueError."""

import json
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

MAX_CARDS = 64  # Far more than any server has. The planner's work grows with it.

_TRUTHS = {"true": True, "t": True, "1": True, "false": False, "f": False, "0": False}


class Registered(NamedTuple):
    """`memory` is as published: MiB from HAMi, units of the memory factor from Volcano."""

    id: str
    slots: int
    cores: int
    memory: int
    model: str
    healthy: bool


class Use(NamedTuple):
    slots: int = 0
    cores: int = 0
    memory: int = 0


def hami_register(text: str) -> list[Registered]:
    if text.lstrip().startswith("["):
        try:
            entries = json.loads(text)
        except (ValueError, RecursionError):
            raise ValueError("it is not JSON") from None
        return _checked([_from_json(entry) for entry in entries])
    return _checked([_from_hami_fields(fields) for fields in _records(text)])


def volcano_register(text: str) -> list[Registered]:
    return _checked([_without_cores(fields) for fields in _records(text)])


def pod_use(text: str, *, init_containers: int = 0, containers: int = 0) -> dict[str, Use]:
    """By card. Give the numbers of containers only for HAMi, whose later versions list the init containers first."""
    segments = text.removesuffix(";").split(";")
    leading = init_containers if len(segments) >= init_containers + containers else 0
    peak: dict[str, Use] = {}
    running: dict[str, Use] = {}
    for position, segment in enumerate(segments):
        for fields in _records(segment):
            if len(fields) < 4:
                raise ValueError(f"an entry has {len(fields)} fields")
            card = fields[0].partition("[")[0]  # What follows names a MIG instance.
            use = Use(1, _whole(fields[3]), _whole(fields[2]))
            if position < leading:
                peak[card] = Use(*map(max, peak.get(card, use), use))
            else:
                running[card] = Use(*map(int.__add__, running.get(card, Use()), use))
    for card, use in peak.items():
        running[card] = Use(*map(max, running.get(card, use), use))
    return running


def _records(text: str) -> Iterator[list[str]]:
    return (record.strip().split(",") for record in text.split(":") if record.strip())


def _from_hami_fields(fields: Sequence[str]) -> Registered:
    """Versions added cores, then the NUMA node before the health, then the index and mode after it."""
    if len(fields) not in (6, 7, 9):
        return _without_cores(fields)
    card, slots, memory, cores, model = fields[:5]
    health = fields[5 if len(fields) == 6 else 6]
    return Registered(card, _whole(slots), _whole(cores), _whole(memory), model, _truth(health))


def _without_cores(fields: Sequence[str]) -> Registered:
    if len(fields) not in (5, 6):
        raise ValueError(f"an entry has {len(fields)} fields")
    card, slots, memory, model, health = fields[:5]
    return Registered(card, _whole(slots), 100, _whole(memory), model, _truth(health))


def _from_json(entry: Any) -> Registered:
    """Zero values are left out, so a card that does not say that it is healthy is not."""
    if not isinstance(entry, dict):
        raise ValueError("an entry is not an object")
    card, model, healthy = entry.get("id", ""), entry.get("type", ""), entry.get("health", False)
    if not (isinstance(card, str) and isinstance(model, str) and isinstance(healthy, bool)):
        raise ValueError("an entry has a field of the wrong type")
    slots, cores, memory = (_whole(str(entry.get(key, 0))) for key in ("count", "devcore", "devmem"))
    return Registered(card, slots, cores, memory, model, healthy)


def _checked(cards: list[Registered]) -> list[Registered]:
    if not 0 < len(cards) <= MAX_CARDS:
        raise ValueError(f"it lists {len(cards)} cards")
    if len({card.id for card in cards} - {""}) < len(cards):
        raise ValueError("a card's id is missing or repeated")
    if not all(card.id.isprintable() and card.model.isprintable() for card in cards):
        raise ValueError("a card's id or model is not text")
    return cards


def _whole(text: str) -> int:
    if not (text.isascii() and text.isdecimal() and len(text) < 10):
        raise ValueError("an amount is not a whole number")
    return int(text)


def _truth(text: str) -> bool:
    if text.lower() not in _TRUTHS:
        raise ValueError("a card's health is neither true nor false")
    return _TRUTHS[text.lower()]
