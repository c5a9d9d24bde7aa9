"""Binds the form's fields to a draft and to their menus, for the templates to draw."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _
from django_stubs_ext import StrOrPromise

from accounts.models import User
from core.units import format_list
from jobs.models import JOB_FIELDS, BatchSystem, EmailOn, Framework, RunOn, Volume
from jobs.models.declaration import JobField, Section
from jobs.policy import MemberOptions
from web.form.draft import Draft
from web.form.fields import FIELDS, Field, has_fixed_choices
from web.form.notation import parse_names, show_names

_MAX_ROWS = 20
_FRAMEWORK_HINTS = {
    Framework.PLAIN: _("Every node runs the command, with its rank and the host list in variables."),
    Framework.PYTORCH: _("Run torchrun train.py with no flags: the ranks and the rendezvous are set for you."),
    Framework.MPI: _("Node 0 runs the command, such as mpirun or deepspeed, with SSH and a hostfile ready."),
    Framework.TENSORFLOW: _("Every node runs the command with TF_CONFIG set. Parameter servers are optional."),
    Framework.TORCH_NPU: _("Run torchrun train.py with no flags, using the hccl backend."),
    Framework.MINDSPORE: _("Sets up MindSpore's dynamic cluster, with its scheduler on node 0."),
}
_BORROWING = _("It borrows idle devices beyond the quotas, and gives way to any job within quota.")


@dataclass(frozen=True)
class Item:
    value: str
    label: StrOrPromise
    detail: StrOrPromise = ""


_FROM_COMMAND = Item(
    "", _("From the command"), _("Plain, unless the command calls a launcher such as torchrun or mpirun.")
)
_RUN_ON = (
    Item(
        RunOn.FIRST_NODE,
        RunOn.FIRST_NODE.label,
        _("It starts its tasks with srun, pbsdsh or mpirun. Choose no framework."),
    ),
    Item(RunOn.EACH_NODE, RunOn.EACH_NODE.label, _("Every node runs the whole script.")),
)
_BATCH_SYSTEMS = (
    Item(BatchSystem.SLURM, _("A Slurm script"), _("It runs under its own #! line, with the SLURM_ variables.")),
    Item(BatchSystem.PBS, _("A PBS script"), _("It runs under its own #! line, with the PBS_ variables.")),
)


@dataclass(frozen=True)
class Menu:
    items: list[Item]
    closed: bool = True  # Otherwise the items are only suggestions.

    def including(self, values: Iterable[str]) -> list[Item]:
        """Adds the values that a cloned job names but that are not on offer, so that the user can correct them."""
        offered = {item.value for item in self.items}
        absent = [value for value in dict.fromkeys(values) if value not in offered]
        return [*self.items, *(Item(value, value, gettext("Not available")) for value in absent)]


def build_menus(user: User, options: MemberOptions | None, device_type: str) -> dict[str, Menu]:
    """Returns what the selects, checkboxes and suggestions hold for one member and one device type."""
    secrets = [Item(name, name) for name in user.secrets.values_list("name", flat=True)]
    applications = options.applications if options else []
    return {
        **{each.api_name: _fixed_menu(each) for each in JOB_FIELDS.values() if has_fixed_choices(each)},
        "framework": Menu(
            [_FROM_COMMAND, *(Item(each.value, each.label, _FRAMEWORK_HINTS[each]) for each in Framework)]
        ),
        "batch.runOn": Menu([Item("", gettext("Default")), *_RUN_ON]),
        "batch.signalScriptOnly": Menu([Item("", gettext("Every process")), Item("True", gettext("The script only"))]),
        "emailOn": Menu([Item(*each) for each in EmailOn.choices]),
        "batch.system": Menu([Item("", gettext("Shell text")), *_BATCH_SYSTEMS]),
        "preemptible": Menu([Item("", gettext("Within quota")), Item("True", gettext("Preemptible"), _BORROWING)]),
        "application": Menu([Item("", gettext("None")), *(Item(each.name, each.title) for each in applications)]),
        "secrets": Menu(secrets),
        "gitSecret": Menu([Item("", gettext("No secret")), *secrets]),
        "image": image_menu(options, device_type) if options else Menu([], closed=False),
        "volumes": Menu([_volume_item(each, options) for each in options.volumes] if options else []),
        "tolerations": Menu([Item(key, key) for key in options.policy.tolerations] if options else []),
    }


def _fixed_menu(declared: JobField) -> Menu:
    """An empty value stands for the default of a flag, or of a column that may be blank."""
    default = declared.get_default()
    if isinstance(default, bool):
        labels = {False: _("No"), True: _("Yes")}
        return Menu([Item("", labels[default]), Item(str(not default), labels[not default])])
    blank = [Item("", _("Default"))] if declared.column.blank else []
    return Menu([*blank, *(Item(str(value), label) for value, label in declared.column.flatchoices)])


def image_menu(options: MemberOptions, device_type: str) -> Menu:
    entries = [entry for entry in options.images if entry.runs_on(device_type)]
    # A pattern is suggested as the beginning of a name.
    items = [Item(entry.reference.removesuffix("*"), entry.reference, entry.description) for entry in entries]
    if options.policy.catalogue_only and not any(entry.reference.endswith("*") for entry in entries):
        prompt = gettext("Choose an image") if items else gettext("No image for this device type")
        return Menu([Item("", prompt), *items])
    return Menu(items, closed=False)


def _volume_item(volume: Volume, options: MemberOptions) -> Item:
    traits = [volume.mount_path]
    if volume.read_only:
        traits.append(gettext("Read-only"))
    if volume.per_user:
        traits.append(gettext("Your own folder"))
    if (having := options.clusters_with(volume)) != options.clusters:
        traits.append(gettext("Only in %(clusters)s") % {"clusters": format_list(each.name for each in having)})
    return Item(volume.name, volume.name, " · ".join(traits))


@dataclass(frozen=True)
class Input:
    field: Field
    control: str
    value: str
    placeholder: StrOrPromise
    items: list[Item]
    chosen: list[str]
    errors: list[str]
    hidden: bool  # A hidden input stays in the page, so that it keeps what was typed.

    @property
    def rows(self) -> int:
        """Grows with the text, so that a script can be read."""
        return max(self.field.rows, min(self.value.count("\n") + 1, _MAX_ROWS))

    @property
    def chosen_item(self) -> Item | None:
        return next((item for item in self.items if item.value == self.value), None)

    @property
    def brief(self) -> StrOrPromise:
        """Returns the value as the summary of a folded section shows it."""
        if self.hidden or not self.value.strip():
            return ""
        if self.control == "select" and self.chosen_item:
            return self.chosen_item.label
        lines = [line.strip() for line in self.value.splitlines() if line.strip() and line.strip()[0] != "#"]
        return show_names(line.partition("=")[0].rstrip(":") if self.field.name == "env" else line for line in lines)


@dataclass(frozen=True)
class BoundSection:
    section: Section
    inputs: list[Input]
    folded: bool

    @property
    def has_errors(self) -> bool:
        return any(each.errors for each in self.inputs)

    @property
    def begins_open(self) -> bool:
        """Amounts and script mode do not adapt to a new size or command, so their sections are open if they are set."""
        return self.has_errors or (
            self.section in (Section.AMOUNTS, Section.BATCH) and any(each.value for each in self.inputs)
        )


def build_input(field: Field, draft: Draft, menu: Menu | None = None, forecast_value: Any = None) -> Input:
    value, control = draft.get(field.name), field.control
    chosen: list[str] = []
    if menu and control == "checkboxes":
        everything = field.name == "volumes" and field.name not in draft.values
        chosen = [item.value for item in menu.items] if everything else parse_names(value)
        value = show_names(chosen)
    elif menu and menu.closed:
        control, value = "select", value or (field.default if isinstance(field.default, str) else "")
        chosen = [value]
    items = menu.including(chosen) if menu else []
    has_forecast = forecast_value and forecast_value != field.default
    nothing_to_say = control == "checkboxes" and not items and not field.placeholder
    return Input(
        field=field,
        control=control,
        value=value,
        placeholder=field.show(forecast_value) if has_forecast else field.placeholder,
        items=items,
        chosen=chosen,
        errors=draft.errors.get(field.name, []),
        hidden=nothing_to_say or not draft.uses(field),
    )


def build_sections(
    draft: Draft, menus: dict[str, Menu], forecast: dict[str, Any], *, fixed: Collection[str], distributed: bool
) -> list[BoundSection]:
    unfolded = [Section.SHARE, Section.WORK, *([Section.FRAMEWORK] if distributed else [])]
    offered = (field for name, field in FIELDS.items() if name not in fixed)
    inputs = (build_input(field, draft, menus.get(field.name), field.get_value(forecast)) for field in offered)
    return [
        BoundSection(section, list(group), folded=section not in unfolded)
        for section, group in groupby(inputs, key=lambda each: each.field.section)
    ]
