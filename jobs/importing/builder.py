"""Collects the job fields, warnings and errors that a script's directives produce."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

from django.utils.translation import gettext as _
from rest_framework import serializers

from core.api.problems import field_errors
from core.api.serializers import cached_serializer, check_size
from core.suggestions import closest_name
from core.units import format_list
from jobs.importing.device_types import OpenType, OpenTypes, match_types
from jobs.importing.directives import Option
from jobs.importing.results import LineProblem, ParseError, ParseWarning, WarningCode
from jobs.models import BatchSystem
from jobs.spec.serializers import JobBody


class JobBuilder:
    def __init__(self, open_types: OpenTypes) -> None:
        self.job: dict[str, Any] = {}
        self.warnings: list[ParseWarning] = []
        self.problems: list[LineProblem] = []
        self.batch: dict[str, Any] = {}  # These are the parts of the field `batch`.
        self.shell: Option | None = None
        self.lines: dict[str, int] = {}  # Maps each field to the line that set it.
        self._open_types = open_types
        self._narrowed: list[OpenType] | None = None  # These types fit every hint so far. None means no hint yet.

    def set(self, field: str, value: Any, option: Option) -> None:
        self.job[field], self.lines[field] = self.validate(field, value, option), option.line

    def set_file(self, part: str, pattern: str, option: Option) -> None:
        """`part` is output or error."""
        self.batch[part] = self.validate("batch", {"system": BatchSystem.SLURM, part: pattern}, option)[part]

    def set_variable(self, name: str, value: str, option: Option) -> None:
        variable = self.validate("env", {name: value}, option)
        self.job.setdefault("env", {}).update(variable)

    def pin_to_node(self, option: Option, node: str) -> None:
        """The node also tells the device type."""
        self.set("nodeSelector", {"kubernetes.io/hostname": node}, option)
        self._narrowed = self._types_of_node(node) or self._narrowed

    def has_node(self, node: str) -> bool:
        return bool(self._types_of_node(node))

    def validate(self, field: str, value: Any, option: Option) -> Any:
        """Raises ParseError if the API would refuse the value."""
        serializer_field = cached_serializer(JobBody).fields[field]
        try:
            check_size(serializer_field, value)
            return serializer_field.run_validation(value)
        except serializers.ValidationError as error:
            raise option.error(next(field_errors(error.detail))["message"]) from None

    def warn(self, option: Option, message: str, code: WarningCode = WarningCode.IGNORED) -> None:
        self.warnings.append(ParseWarning(option.line, f"{option}: {message}", code))

    def ignore(self, option: Option, advice: str = "") -> None:
        self.warn(option, _("Ignored. %(advice)s") % {"advice": advice or _("Berth has nothing like it.")})

    @contextmanager
    def collect_errors(self) -> Iterator[None]:
        """An error in this block refuses the script. Parsing goes on, so that all errors are reported together."""
        try:
            yield
        except ParseError as error:
            self.problems += error.problems

    @contextmanager
    def errors_as_warnings(self) -> Iterator[None]:
        """An error in this block becomes a warning, and its directive is ignored."""
        try:
            yield
        except ParseError as error:
            for each in error.problems:
                message = _("%(problem)s It is ignored.") % {"problem": each.message}
                self.warnings.append(ParseWarning(each.line, message, WarningCode.IGNORED))

    def add_option(self, given: dict[str, Option], option: Option) -> None:
        """Adds the option to `given`. A repeated option replaces the earlier value, with a warning."""
        if (earlier := given.get(option.name)) and earlier.value != option.value:
            self.ignore(earlier, _("Line %(line)s sets it again.") % {"line": option.line})
        given[option.name] = option

    def report_unknown(self, option: Option, known: Collection[str], sizing: Collection[str]) -> None:
        """Warns of an unknown option. A misspelt `sizing` option is an error, as the job would get the wrong size."""
        typed = option.name[:80].lower()
        # A name with another first letter is more likely a site's own option than a typo, such as gpumem and pmem.
        alike = [name for name in known if name != option.name and name.lstrip("-")[:1] == typed.lstrip("-")[:1]]
        nearest = closest_name(typed, alike, cutoff=0.75)
        guess = _("Berth does not know it. Did you mean %(name)s?") % {"name": nearest} if nearest else ""
        if nearest in sizing:
            self.problems.append(LineProblem(option.line, f"{option}: {guess}"))
        else:
            self.warn(option, guess or _("Berth does not know it, and ignores it."), WarningCode.UNKNOWN_DIRECTIVE)

    def match_project(self, option: Option) -> None:
        if project := self._find_project(option.value):
            if self.job.setdefault("project", project) != project:
                self.ignore(option, _("Another directive names the project %(name)s.") % {"name": self.job["project"]})
        else:
            message = _("You are in no project of this name. Yours: %(names)s.")
            names = format_list(self._open_types) or _("none")
            self.warn(option, message % {"names": names}, WarningCode.UNKNOWN_PROJECT)

    def match_model(self, option: Option, model: str) -> None:
        """Call this after `match_project`, and before `match_feature` and `match_queue`, which are weaker hints."""
        if not self._narrow(model):
            self._narrowed = []  # No weaker hint may then pick another model.
            message = _("No device type open to you is called %(model)s. Choose one of: %(names)s.")
            names = format_list(each.name for each in self._all_types()) or _("none")
            self.warn(option, message % {"model": model[:60], "names": names}, WarningCode.UNKNOWN_DEVICE_TYPE)

    def match_feature(self, option: Option, feature: str) -> None:
        if not self._narrow(feature):
            self.ignore(option, _("It names none of your device types. To pick nodes by label, use nodeSelector."))

    def match_queue(self, option: Option, queue: str) -> None:
        project = self._find_project(queue)
        if not (self._narrow(queue) or (project and self.job.setdefault("project", project) == project)):
            self.ignore(option, _("In Berth, a job names a project and a device type, and this fits neither."))

    def choose_device_type(self) -> None:
        names = [each.name for each in self._narrowed or ()]
        if len(names) == 1:
            self.job["deviceType"] = names[0]
        elif names:
            message = _("The script fits several device types. Choose one of: %(names)s.")
            message %= {"names": format_list(names)}
            self.warnings.append(ParseWarning(None, message, WarningCode.UNKNOWN_DEVICE_TYPE))

    def whole_node_devices(self) -> int | None:
        """Returns how many devices a node has, if the types that the job may get agree on that."""
        sizes = {each.max_per_node for each in self._candidates()}
        return (sizes.pop() or None) if len(sizes) == 1 else None

    def needs_no_devices(self) -> bool:
        """Whether the job can only get a CPU-only type."""
        return {each.has_devices for each in self._candidates()} == {False}

    def nodes_needed(self, devices: int, option: Option) -> int:
        """Returns the number of nodes for a script that gives only the job's total of GPUs."""
        sizes = {each.max_per_node for each in self._narrowed or self._all_types()} - {0}
        if not sizes or devices <= max(sizes):
            return 1
        if len(sizes) > 1 or devices % max(sizes):
            raise option.error(_("That is more than one node has. Give the number of nodes too."))
        nodes = devices // max(sizes)
        message = _("That is more than one node has, so the job gets %(nodes)s nodes of %(devices)s.")
        self.warn(option, message % {"nodes": nodes, "devices": max(sizes)}, WarningCode.ADAPTED)
        return nodes

    def _candidates(self) -> list[OpenType]:
        return self._all_types() if self._narrowed is None else self._narrowed

    def _types_of_node(self, name: str) -> list[OpenType]:
        return [each for each in self._candidates() if any(it.name == name for pool in each.pools for it in pool.nodes)]

    def _find_project(self, name: str) -> str | None:
        return next((each for each in self._open_types if each.casefold() == name.casefold()), None)

    def _all_types(self) -> list[OpenType]:
        projects = [self.job["project"]] if "project" in self.job else self._open_types
        return list({each.name: each for project in projects for each in self._open_types[project]}.values())

    def _narrow(self, word: str) -> bool:
        if meant := match_types(word, self._candidates()):
            self._narrowed = meant
        return bool(meant)
