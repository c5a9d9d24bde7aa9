"""Validates the text of a job's fields and of grants. Much of it ends up in a pod spec or on git's command line."""

import re
from collections.abc import Callable, Mapping, Sequence
from math import prod
from pathlib import PurePosixPath

from django.core.exceptions import ValidationError
from django.core.validators import RegexValidator
from django.utils.translation import gettext_lazy as _

from jobs.credentials import HIDDEN
from resources.devices.vendors import FORBIDDEN_VARIABLES
from resources.validators import parse_cpu, parse_disk, parse_memory, validate_labels

MAX_ARRAY_JOBS = 2000
COMMIT = re.compile("[0-9a-f]{40}|[0-9a-f]{64}")  # A git commit's full id.

_INDEX_RANGE = re.compile(r"\s*([0-9]{1,9})\s*(?:-\s*([0-9]{1,9})\s*(?::\s*([1-9][0-9]{0,8})\s*)?)?")
_PATH_PART = r"[a-z0-9]+(?:(?:\.|__?|-+)[a-z0-9]+)*"
_REGISTRY = r"(?:[A-Za-z0-9-]+(?:\.[A-Za-z0-9-]+)+|localhost|[A-Za-z0-9-]+(?=:\d+/))(?::\d+)?/"
_IMAGE = re.compile(
    rf"(?:{_REGISTRY})?{_PATH_PART}(?:/{_PATH_PART})*(?::\w[\w.-]{{0,127}})?(?:@[a-z0-9]+:[0-9a-f]{{32,}})?", re.ASCII
)
_HOST = r"[A-Za-z0-9][A-Za-z0-9.-]*"
_REPOSITORY = re.compile(
    rf"(?:(?:https?|ssh|git)://(?:\w[\w.-]*@)?{_HOST}(?::\d+)?/|\w[\w.-]*@{_HOST}:)[\w~/%][\w~/%.+@-]*", re.ASCII
)
# Berth, Volcano or the system mount things at these paths.
_RESERVED_MOUNTS = ("/berth", "/dev", "/etc/volcano", "/proc", "/sys")

validate_capability = RegexValidator(r"\A[A-Z][A-Z_]+\Z", _("Write a capability such as IPC_LOCK."), code="capability")
validate_revision = RegexValidator(r"\A\w[\w./+@-]*\Z", _("Write a branch, a tag or a commit."))


def validate_image(image: str) -> None:
    if scheme := re.match(r"[A-Za-z][A-Za-z0-9+.-]{0,30}://", image):
        raise ValidationError(_("An image name is not a URL. Remove %(scheme)s from it.") % {"scheme": scheme[0]})
    if not _IMAGE.fullmatch(image):
        raise ValidationError(_("Write an image name in lower case, such as pytorch/pytorch:latest."))


def validate_image_pattern(pattern: str) -> None:
    # The * must follow a boundary, or `registry.example.com*` would also cover `registry.example.com.other.org`.
    if pattern.endswith("*") and not pattern.endswith("/*") and ":" not in pattern.rpartition("/")[2]:
        raise ValidationError(_("Put the * after a slash or a colon, as in nvcr.io/nvidia/* or ubuntu:*."))
    validate_image(f"{pattern[:-1]}x" if pattern.endswith("*") else pattern)


def validate_repository(address: str) -> None:
    if re.match(r"https?://[^/]*@|\w+://[^/]*:[^/]*@", address):
        raise ValidationError(_("Teammates can read this address. Keep the credentials in a secret and name that."))
    if not _REPOSITORY.fullmatch(address):
        raise ValidationError(_("Write an address such as https://host/team/code.git or git@host:team/code.git."))


def validate_absolute_path(path: str) -> None:
    if not path.startswith("/") or ".." in path.split("/") or not path.isprintable():
        raise ValidationError(_("Write a path that begins with / and has no .. in it."))


def validate_mount_path(path: str) -> None:
    validate_absolute_path(path)
    tidy = PurePosixPath("/" + path.lstrip("/"))
    if str(tidy) != path or ":" in path:
        raise ValidationError(_("Write the path plainly, such as /data."))
    if path == "/" or any(tidy.is_relative_to(reserved) for reserved in _RESERVED_MOUNTS):
        raise ValidationError(_("Berth or the system uses this path. Choose another, such as /data."))


def validate_variable_name(name: str) -> None:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]{0,254}", name):
        raise ValidationError(_("A name has letters, digits and underscores, and does not begin with a digit."))
    if re.fullmatch(FORBIDDEN_VARIABLES, name):
        raise ValidationError(_("This variable decides which devices a job sees, so only Berth may set it."))
    if name.startswith("BERTH_"):
        raise ValidationError(_("Names that begin with BERTH_ are set by Berth."))


def validate_not_hidden(text: str) -> None:
    """Stops a copy of someone else's job from running with the placeholder in place of a credential."""
    if HIDDEN in text:
        message = _("%(hidden)s stands for someone else's token or password. Put your own in its place.")
        raise ValidationError(message % {"hidden": HIDDEN})


def validate_printable(text: str) -> None:
    if not text.isprintable():
        raise ValidationError(_("Write it on one line."))


def validate_node_selector(labels: dict[str, str]) -> None:
    if len(labels) > 20:
        raise ValidationError(_("Give at most 20 labels."))
    validate_labels(labels)


def _above_zero(parse: Callable[[str], int]) -> Callable[[str], None]:
    def validate(text: str) -> None:
        if not parse(text):
            raise ValidationError(_("Ask for more than zero, or leave it out for a default."))

    return validate


validate_cpu, validate_memory, validate_disk = map(_above_zero, (parse_cpu, parse_memory, parse_disk))


def validate_card_memory(text: str) -> None:
    if not re.fullmatch(r"[0-9]{1,3}(\.[0-9]{1,3})?%", text):
        parse_memory(text)


def parse_indices(text: str) -> list[int]:
    """Reads an array's indices, such as `0-9`, `1,3,7` or `0-100:10`. A range includes both ends."""
    indices: set[int] = set()
    for part in text.replace("，", ",").split(","):
        found = _INDEX_RANGE.fullmatch(part)
        if found is None or int(found[2] or found[1]) < int(found[1]):
            raise ValidationError(_("Write indices such as 0-9, 1,3,7 or 0-100:10."))
        indices.update(range(int(found[1]), int(found[2] or found[1]) + 1, int(found[3] or 1))[: MAX_ARRAY_JOBS + 1])
        if len(indices) > MAX_ARRAY_JOBS:
            raise ValidationError(_("An array has at most %(most)s jobs.") % {"most": MAX_ARRAY_JOBS})
    return sorted(indices)


def count_combinations(grids: Sequence[Mapping[str, Sequence[str]]]) -> int:
    return sum(prod(map(len, grid.values())) for grid in grids)


def sweep_combination(grids: Sequence[Mapping[str, Sequence[str]]], number: int) -> dict[str, str]:
    """Counts from 0 through each grid in turn. Names are sorted, as MySQL keeps no order. The last runs fastest."""
    for grid in grids:
        if number < (size := count_combinations([grid])):
            combination = {}
            for name, values in sorted(grid.items()):
                size //= len(values)
                combination[name] = values[number // size % len(values)]
            return combination
        number -= size
    return {}
