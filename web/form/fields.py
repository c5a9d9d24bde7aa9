"""The fields of the form. To add one, give the API's body the field and list it in a section here."""

import shlex
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

from django.utils.translation import gettext_lazy as _
from django_stubs_ext import StrOrPromise

from core.units import compact_duration, parse_duration
from jobs.models import Framework
from web.form.notation import (
    parse_dependencies,
    parse_names,
    parse_pairs,
    parse_percent,
    parse_words,
    show_dependencies,
    show_names,
    show_pairs,
)


@dataclass(frozen=True)
class Field:
    name: str  # As the API spells it, with a dot for a part. The forecast's entry, if any, is the placeholder.
    label: StrOrPromise
    hint: StrOrPromise = ""
    placeholder: StrOrPromise = ""
    control: Literal["text", "select", "checkboxes"] = "text"
    rows: int = 1
    code: bool = True  # Set in a fixed-width font, and not spell-checked.
    half_width: bool = False
    shapes_forecast: bool = False  # A mistake in it shows at once, and withholds the verdict.
    needs: str = ""  # The field without which this one means nothing.
    framework: str = ""  # The only framework that has it.
    default: Any = None  # What the API answers for a job that left it out. The form shows that as empty.
    parse: Callable[[str], Any] = str  # From what is typed to what the API takes; may raise ValidationError.
    show: Callable[[Any], str] = str  # And back.

    def value_in(self, body: Mapping[str, Any]) -> Any:
        """In a job's body or a forecast. A template lacks the fields that came after it was saved."""
        outer, _, inner = self.name.partition(".")
        return (body.get(outer) or {}).get(inner) if inner else body.get(outer, self.default)

    def put_in(self, body: dict[str, Any], value: Any) -> None:
        outer, _, inner = self.name.partition(".")
        body[outer] = {**body.get(outer, {}), inner: value} if inner else value


@dataclass(frozen=True)
class Section:
    name: str
    title: StrOrPromise
    fields: tuple[Field, ...]


_half = partial(Field, half_width=True)
_planned = partial(Field, half_width=True, shapes_forecast=True)
_server = partial(_planned, framework=Framework.TENSORFLOW)
_ticks = partial(Field, control="checkboxes", parse=parse_names, show=show_names)
_pairs = partial(Field, parse=parse_pairs, show=show_pairs)

SECTIONS = (
    Section(
        "share",
        _("Share of each card"),
        (
            _planned("share.cores", _("Cores (%)"), _("Leave both empty for whole cards."), parse=parse_percent),
            _planned("share.memory", _("Card memory"), _("Such as 4Gi or 25%.")),
        ),
    ),
    Section(
        "work",
        _("What to run"),
        (
            _half("name", _("Name"), code=False),
            _half("image", _("Image"), placeholder="pytorch/pytorch:latest"),
            Field("command", _("Command"), _("Shell text."), "python train.py", rows=3),
        ),
    ),
    Section(
        "framework",
        _("Framework"),
        (
            Field("framework", _("Framework"), control="select", code=False, default=Framework.PLAIN),
            _server(
                "parameterServers",
                _("Parameter servers"),
                _("They run without devices, one to a node."),
                "0",
                half_width=False,
                default=0,
            ),
            _server("parameterServerCpu", _("CPU per parameter server"), placeholder=_("Default")),
            _server("parameterServerMemory", _("Memory per parameter server"), placeholder=_("Default")),
        ),
    ),
    Section(
        "batch",
        _("Batch script"),
        (
            _half("batch.system", _("Run the command as"), control="select", code=False),
            _half(
                "batch.tasksPerNode",
                _("Tasks per node"),
                _("As told in the variables and the node file."),
                "1",
                needs="batch.system",
            ),
            Field(
                "batch.arguments",
                _("Arguments"),
                _("For the script, quoted as in a shell."),
                rows=2,
                needs="batch.system",
                parse=parse_words,
                show=shlex.join,
            ),
        ),
    ),
    Section(
        "amounts",
        _("CPU and memory"),
        (
            _planned("cpu", _("CPU"), _("On each node, such as 16 or 500m.")),
            _planned("memory", _("Memory"), _("On each node, such as 64Gi.")),
        ),
    ),
    Section(
        "code",
        _("Code"),
        (
            _half("gitRepository", _("Git repository"), _("Checked out on each node, over HTTPS or SSH.")),
            _half("gitRevision", _("Revision"), _("A branch, a tag or a commit."), needs="gitRepository"),
            _half(
                "gitSecret",
                _("Git secret"),
                _("A token or an SSH key, for a private repository."),
                control="select",
                needs="gitRepository",
            ),
            _half("workingDirectory", _("Working directory"), _("By default the checkout, else the image's.")),
        ),
    ),
    Section(
        "storage",
        _("Storage"),
        (
            _ticks("volumes", _("Volumes"), placeholder=_("This project has no volumes."), shapes_forecast=True),
            _planned("sharedMemory", _("Shared memory"), _("The size of /dev/shm. By default half of the memory.")),
            _planned("disk", _("Disk"), _("Local scratch space on each node, such as 200Gi. It is also a limit.")),
        ),
    ),
    Section(
        "environment",
        _("Environment"),
        (
            _pairs(
                "env",
                _("Environment variables"),
                _("One NAME=value on each line. Members of the project can read them, except tokens and passwords."),
                rows=4,
            ),
        ),
    ),
    Section(
        "secrets",
        _("Secrets"),
        (_ticks("secrets", _("Secrets to pass as variables"), placeholder=_("You have no secrets yet.")),),
    ),
    Section(
        "placement",
        _("Placement"),
        (
            _pairs("nodeSelector", _("Node labels"), _("One label=value on each line."), rows=2, shapes_forecast=True),
            _planned(
                "avoidNodes", _("Nodes to avoid"), _("Names, separated by commas."), parse=parse_names, show=show_names
            ),
            _planned("topologyKey", _("Topology label"), _("All the job's nodes share its value, such as one rack.")),
            _ticks("tolerations", _("Tolerations"), shapes_forecast=True),
        ),
    ),
    Section(
        "limits",
        _("Time limit and retries"),
        (
            _planned(
                "timeLimitSeconds",
                _("Time limit"),
                _("For each attempt, such as 90m, 12h, 2d or 1:30:00."),
                _("No limit"),
                parse=parse_duration,
                show=compact_duration,
            ),
            _half("retries", _("Retries"), _("Further attempts after a failure."), "0", default=0),
        ),
    ),
    Section(
        "queue",
        _("In the queue"),
        (
            _planned(
                "priority", _("Priority"), _("Higher goes first, where the cluster orders by it."), "0", default=0
            ),
            _planned("preemptible", _("Quota"), control="select", code=False, default=False),
            Field(
                "dependencies",
                _("Start after"),
                _("Ids of jobs or arrays: 12 waits for its success, failure:13 for its failure, any:14 for its end."),
                shapes_forecast=True,
                parse=parse_dependencies,
                show=show_dependencies,
            ),
        ),
    ),
    Section(
        "array",
        _("Array"),
        (
            _planned(
                "arrayIndices", _("Indices"), _("Such as 0-9 or 1,3,7. Each job finds its own in BERTH_ARRAY_INDEX.")
            ),
            _half("arrayMaxRunning", _("Most running at once"), placeholder=_("No limit"), needs="arrayIndices"),
        ),
    ),
    Section(
        "identity",
        _("User and group"),
        (
            _half("runAsUser", _("User id"), _("A number. By default the image's.")),
            _half("runAsGroup", _("Group id"), _("A number. By default the image's.")),
        ),
    ),
)
FIELDS = {field.name: field for section in SECTIONS for field in section.fields}
