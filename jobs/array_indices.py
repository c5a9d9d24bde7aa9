import re

from django.core.exceptions import ValidationError
from django.utils.translation import gettext as _

MOST_ARRAY_JOBS = 2000

_RANGE = re.compile(r"\s*([0-9]{1,9})\s*(?:-\s*([0-9]{1,9})\s*(?::\s*([1-9][0-9]{0,8})\s*)?)?")


def parse_indices(text: str) -> list[int]:
    """`0-9`, `1,3,7` or `0-100:10`, ends included."""
    indices: set[int] = set()
    for part in text.replace("，", ",").split(","):
        found = _RANGE.fullmatch(part)
        if found is None or int(found[2] or found[1]) < int(found[1]):
            raise ValidationError(_("Write indices such as 0-9, 1,3,7 or 0-100:10."))
        indices.update(range(int(found[1]), int(found[2] or found[1]) + 1, int(found[3] or 1))[: MOST_ARRAY_JOBS + 1])
        if len(indices) > MOST_ARRAY_JOBS:
            raise ValidationError(_("An array has at most %(most)s jobs.") % {"most": MOST_ARRAY_JOBS})
    return sorted(indices)
