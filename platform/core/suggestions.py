"""Finds the name that a person probably meant, for "Did you mean ...?"."""

import unicodedata
from collections.abc import Iterable
from difflib import get_close_matches

_MAX_COMPARED_LENGTH = 255


def fold_case(text: str) -> str:
    """Removes differences in letter case, and between full-width and ordinary characters."""
    return unicodedata.normalize("NFKC", text).casefold()


def closest_name(typed: str, known: Iterable[str], *, cutoff: float = 0.6) -> str | None:
    """Returns the most similar known name, ignoring case. `cutoff` is the least similarity, from 0 to 1."""
    by_folded = {fold_case(name): name for name in known}
    matches = get_close_matches(fold_case(typed[:_MAX_COMPARED_LENGTH]), by_folded, n=1, cutoff=cutoff)
    return by_folded[matches[0]] if matches else None
