"""A request's parsed JSON to items."""

import json
from collections.abc import Iterator
from itertools import count
from typing import Any

from django.utils.translation import gettext as _

from berth.documents.items import DocumentError, Item, Remark, Source, path_to
from berth.documents.reading import MAX_DEPTH, SITE_FILE


def site_of_body(body: Any) -> Item:
    return _item(body, "", 0, Source(folder=None), count())


def _item(value: Any, path: str, depth: int, source: Source, numbers: Iterator[int]) -> Item:
    if depth > MAX_DEPTH:
        raise DocumentError(Remark(_("This is nested more than %(most)s deep.") % {"most": MAX_DEPTH}, path))
    if next(numbers) >= SITE_FILE.items:
        raise DocumentError(_("A site may have %(most)s values at most.") % {"most": SITE_FILE.items})
    item = Item(None, path, 0, source)
    if isinstance(value, dict):
        item.value = {key: _item(each, path_to(path, key), depth + 1, source, numbers) for key, each in value.items()}
    elif isinstance(value, list):
        item.value = [_item(each, f"{path}[{index}]", depth + 1, source, numbers) for index, each in enumerate(value)]
    elif value is not None:
        item.value = value if isinstance(value, str) else json.dumps(value)
    return item
