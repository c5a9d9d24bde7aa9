"""Every route that Django knows, spelt as in the table."""

import re

from django.urls import URLResolver, get_resolver

METHODS = ("GET", "POST", "PUT", "PATCH", "DELETE")


def all_routes(patterns=None, prefix="/"):
    for each in get_resolver().url_patterns if patterns is None else patterns:
        route = prefix + _spelt(str(each.pattern))
        if isinstance(each, URLResolver):
            yield from all_routes(each.url_patterns, route)
        else:
            yield route


def _spelt(pattern):
    pattern = re.sub(r"\(\?P<(\w+)>[^)]*\)", r"{\1}", pattern).strip("^$")
    return re.sub(r"<(?:\w+:)?(\w+)>", r"{\1}", pattern)
