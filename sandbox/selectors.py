"""Evaluates label and field selectors, both as query strings and in their structured form."""

import re
from collections.abc import Callable, Iterable

from sandbox.objects import Json, dig

KEY = r"[\w./-]+"
SET_TERM = re.compile(rf"({KEY})\s+(in|notin)\s*\((.*)\)")
VALUE_TERM = re.compile(rf"({KEY})\s*(!=|==|=)\s*([^=]*)")
EXISTS_TERM = re.compile(rf"(!?)\s*({KEY})")
COMMA_OUTSIDE_BRACKETS = re.compile(r",(?![^()]*\))")


def parse_label_selector(text: str) -> list[Json]:
    expressions: list[Json] = []
    for term in filter(None, map(str.strip, COMMA_OUTSIDE_BRACKETS.split(text))):
        if match := SET_TERM.fullmatch(term):
            values = [value.strip() for value in match[3].split(",")]
            expressions.append({"key": match[1], "operator": "In" if match[2] == "in" else "NotIn", "values": values})
        elif match := VALUE_TERM.fullmatch(term):
            expressions.append(
                {"key": match[1], "operator": "NotIn" if match[2] == "!=" else "In", "values": [match[3]]}
            )
        elif match := EXISTS_TERM.fullmatch(term):
            expressions.append({"key": match[2], "operator": "DoesNotExist" if match[1] else "Exists"})
        else:
            raise ValueError(f"unable to parse requirement: {term!r}")
    return expressions


def parse_field_selector(text: str) -> Callable[[Json], bool]:
    terms = []
    for term in filter(None, text.split(",")):
        if not (match := VALUE_TERM.fullmatch(term)):
            raise ValueError(f"invalid selector: {term!r}")
        terms.append((match[1], match[2] != "!=", match[3]))
    return lambda item: all((str(dig(item, path, "")) == value) == equal for path, equal, value in terms)


def expressions_match(expressions: Iterable[Json] | None, labels: dict[str, str]) -> bool:
    return all(_holds(expression, labels.get(expression["key"])) for expression in expressions or ())


def _holds(expression: Json, value: str | None) -> bool:
    values = expression.get("values") or []
    match expression["operator"]:
        case "In":
            return value in values
        case "NotIn":
            return value not in values
        case "Exists":
            return value is not None
        case "DoesNotExist":
            return value is None
    return False
