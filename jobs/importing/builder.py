"""Gathers what a script's directives say: the job's fields, and a remark on everything else."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from typing import Any

from django.utils.translation import gettext as _
from rest_framework import serializers

from core.api.problems import field_errors
from core.api.serializers import cached_serializer, check_size
from core.units import format_list
from jobs.importing.device_types import OpenType, OpenTypes, match_types
from jobs.importing.directives import Option, is_placeholder, option_error, placeholder_advice
from jobs.importing.results import LineProblem, ParseError, ParseWarning, WarningCode
from jobs.spec.serializers import JobBody


class JobBuilder:
    def __init__(self, open_types: OpenTypes) -> None:
        self.job: dict[str, Any] = {}
        self.warnings: list[ParseWarning] = []
        self.problems: list[LineProblem] = []
        self.tasks_per_node = 1
        self.shell: Option | None = None
        self.lines: dict[str, int] = {}  # Where each field was set.
        self._open_types = open_types
        self._narrowed: list[OpenType] | None = None

    def set(self, field: str, value: Any, option: Option) -> None:
        self.job[field], self.lines[field] = self.checked(field, value, option), option.line

    def checked(self, field: str, value: Any, option: Option) -> Any:
        """Raises Unreadable if the API would refuse the value."""
        checker = cached_serializer(JobBody).fields[field]
        try:
            check_size(checker, value)
            return checker.run_validation(value)
        except serializers.ValidationError as error:
            raise option_error(option, next(field_errors(error.detail))["message"]) from None

    def warn(self, option: Option, message: str, code: WarningCode = WarningCode.IGNORED) -> None:
        self.warnings.append(ParseWarning(option.line, f"{option}: {message}", code))

    def ignore(self, option: Option, advice: str = "") -> None:
        self.warn(option, _("Ignored. %(advice)s") % {"advice": advice or _("Berth has nothing like it.")})

    @contextmanager
    def essential(self) -> Iterator[None]:
        """A fault in here refuses the script. The rest is still read, so that all faults are told at once."""
        try:
            yield
        except ParseError as error:
            self.problems += error.faults

    @contextmanager
    def dispensable(self) -> Iterator[None]:
        """A fault in here is only a warning."""
        try:
            yield
        except ParseError as error:
            self.warnings += [
                ParseWarning(
                    each.line, _("%(problem)s It is ignored.") % {"problem": each.message}, WarningCode.IGNORED
                )
                for each in error.faults
            ]

    def keep_last(self, given: dict[str, Option], option: Option) -> None:
        if (earlier := given.get(option.name)) and earlier.value != option.value:
            self.ignore(earlier, _("Line %(line)s sets it again.") % {"line": option.line})
        given[option.name] = option

    def unknown(self, option: Option, known: Collection[str], sizing: Collection[str]) -> None:
        """If it looks like a misspelling of one of `sizing`, the job would get the wrong size."""
        typed = option.name[:80].lower()
        # With another first letter, it is more likely a site's own word, as gpumem is beside pmem.
        alike = [name for name in known if name != option.name and name.lstrip("-")[:1] == typed.lstrip("-")[:1]]
        nearest = get_close_matches(typed, alike, n=1, cutoff=0.75)
        guess = _("Berth does not know it. Did you mean %(name)s?") % {"name": nearest[0]} if nearest else ""
        if nearest and nearest[0] in sizing:
            self.problems.append(LineProblem(option.line, f"{option}: {guess}"))
        else:
            self.warn(option, guess or _("Berth does not know it, and ignores it."), WarningCode.UNKNOWN_DIRECTIVE)

    def name_project(self, option: Option) -> None:
        if project := self._project_called(option.value):
            if self.job.setdefault("project", project) != project:
                self.ignore(option, _("Another directive names the project %(name)s.") % {"name": self.job["project"]})
        else:
            message = _("You are in no project of this name. Yours: %(names)s.")
            self.warn(
                option, message % {"names": format_list(self._open_types) or _("none")}, WarningCode.UNKNOWN_PROJECT
            )

    def name_model(self, option: Option, model: str) -> None:
        """Call it after `name_project`, and before the weaker hints of a feature or a queue."""
        if not self._narrow(model):
            self._narrowed = []  # No weaker hint may then pick another model.
            message = _("No device type open to you is called %(model)s. Choose one of: %(names)s.")
            names = format_list(each.name for each in self._all_types()) or _("none")
            self.warn(option, message % {"model": model[:60], "names": names}, WarningCode.UNKNOWN_DEVICE_TYPE)

    def name_feature(self, option: Option, feature: str) -> None:
        if not self._narrow(feature):
            self.ignore(option, _("It names none of your device types. To pick nodes by label, use nodeSelector."))

    def name_queue(self, option: Option, queue: str) -> None:
        project = self._project_called(queue)
        if not (self._narrow(queue) or (project and self.job.setdefault("project", project) == project)):
            self.ignore(option, _("In Berth, a job names a project and a device type, and this fits neither."))

    def settle_device_type(self) -> None:
        names = [each.name for each in self._narrowed or ()]
        if len(names) == 1:
            self.job["deviceType"] = names[0]
        elif names:
            message = _("The script fits several device types. Choose one of: %(names)s.") % {
                "names": format_list(names)
            }
            self.warnings.append(ParseWarning(None, message, WarningCode.UNKNOWN_DEVICE_TYPE))

    def nodes_for(self, devices: int, option: Option) -> int:
        """For a script that gives only the whole job's GPUs."""
        sizes = {each.most_per_node for each in self._narrowed or self._all_types()} - {0}
        if not sizes or devices <= max(sizes):
            return 1
        if len(sizes) > 1 or devices % max(sizes):
            raise option_error(option, _("That is more than one node has. Give the number of nodes too."))
        nodes = devices // max(sizes)
        message = _("That is more than one node has, so the job gets %(nodes)s nodes of %(devices)s.")
        self.warn(option, message % {"nodes": nodes, "devices": max(sizes)}, WarningCode.ADAPTED)
        return nodes

    def _project_called(self, name: str) -> str | None:
        return next((each for each in self._open_types if each.casefold() == name.casefold()), None)

    def _all_types(self) -> list[OpenType]:
        projects = [self.job["project"]] if "project" in self.job else self._open_types
        return list({each.name: each for project in projects for each in self._open_types[project]}.values())

    def _narrow(self, word: str) -> bool:
        if meant := match_types(word, self._all_types() if self._narrowed is None else self._narrowed):
            self._narrowed = meant
        return bool(meant)


def required_value(option: Option) -> str:
    """The option's value, unless it has been left as in a template."""
    if not option.value:
        raise option_error(option, _("It has no value."))
    if is_placeholder(option.value):
        raise option_error(option, placeholder_advice())
    return option.value
