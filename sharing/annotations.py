"""Parses the annotations in which HAMi and Volcano list a node's cards and a pod's use. Bad text raises ValueError."""

import json
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

MAX_CARDS = 64  # No server has nearly as many. The planner's work grows with the number of cards.

_BOOLEANS = {"true": True, "t": True, "1": True, "false": False, "f": False, "0": False}


class Registered(NamedTuple):
    """A card in a node's register. HAMi gives `memory` in MiB, and Volcano in units of the memory factor."""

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
        return _check_cards([_from_json(entry) for entry in entries])
    return _check_cards([_from_hami_fields(fields) for fields in _records(text)])


def volcano_register(text: str) -> list[Registered]:
    return _check_cards([_without_cores(fields) for fields in _records(text)])


def pod_use(text: str, *, init_containers: int = 0, containers: int = 0) -> dict[str, Use]:
    """Returns the use by card id. The counts are for HAMi, whose later versions list the init containers first."""
    segments = text.removesuffix(";").split(";")
    leading = init_containers if len(segments) >= init_containers + containers else 0
    peak: dict[str, Use] = {}
    running: dict[str, Use] = {}
    for position, segment in enumerate(segments):
        for fields in _records(segment):
            if len(fields) < 4:
                raise ValueError(f"an entry has {len(fields)} fields")
            card = fields[0].partition("[")[0]  # What follows names a MIG instance.
            use = Use(1, _parse_number(fields[3]), _parse_number(fields[2]))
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
    """HAMi's versions added the cores, then the NUMA node before the health, then the index and mode after it."""
    if len(fields) not in (6, 7, 9):
        return _without_cores(fields)
    card, slots, memory, cores, model = fields[:5]
    health = fields[5 if len(fields) == 6 else 6]
    return Registered(
        card, _parse_number(slots), _parse_number(cores), _parse_number(memory), model, _parse_health(health)
    )


def _without_cores(fields: Sequence[str]) -> Registered:
    if len(fields) not in (5, 6):
        raise ValueError(f"an entry has {len(fields)} fields")
    card, slots, memory, model, health = fields[:5]
    return Registered(card, _parse_number(slots), 100, _parse_number(memory), model, _parse_health(health))


def _from_json(entry: Any) -> Registered:
    """HAMi leaves out zero values, so a card without `health` is unhealthy."""
    if not isinstance(entry, dict):
        raise ValueError("an entry is not an object")
    card, model, healthy = entry.get("id", ""), entry.get("type", ""), entry.get("health", False)
    if not (isinstance(card, str) and isinstance(model, str) and isinstance(healthy, bool)):
        raise ValueError("an entry has a field of the wrong type")
    slots, cores, memory = (_parse_number(str(entry.get(key, 0))) for key in ("count", "devcore", "devmem"))
    return Registered(card, slots, cores, memory, model, healthy)


def _check_cards(cards: list[Registered]) -> list[Registered]:
    if not 0 < len(cards) <= MAX_CARDS:
        raise ValueError(f"it lists {len(cards)} cards")
    if len({card.id for card in cards} - {""}) < len(cards):
        raise ValueError("a card's id is missing or repeated")
    if not all(card.id.isprintable() and card.model.isprintable() for card in cards):
        raise ValueError("a card's id or model is not text")
    return cards


def _parse_number(text: str) -> int:
    if not (text.isascii() and text.isdecimal() and len(text) < 10):
        raise ValueError("an amount is not a whole number")
    return int(text)


def _parse_health(text: str) -> bool:
    if text.lower() not in _BOOLEANS:
        raise ValueError("a card's health is neither true nor false")
    return _BOOLEANS[text.lower()]
