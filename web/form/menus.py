"""What the selects, checkboxes and suggestions hold, for one member and one device type."""

from collections.abc import Iterable
from dataclasses import dataclass

from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _
from django_stubs_ext import StrOrPromise

from accounts.models import User
from jobs.models import BatchSystem, Framework, Volume
from jobs.policy.options import Options
from jobs.wording.units import listing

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


_BATCH_SYSTEMS = (
    Item(BatchSystem.SLURM, _("A Slurm script"), _("It runs under its own #! line, with the SLURM_ variables.")),
    Item(BatchSystem.PBS, _("A PBS script"), _("It runs under its own #! line, with the PBS_ variables.")),
)


@dataclass(frozen=True)
class Menu:
    items: list[Item]
    closed: bool = True  # Otherwise the items are only suggestions.

    def including(self, values: Iterable[str]) -> list[Item]:
        """What a clone names stays in sight even if it is not on offer, so that its error can be put right."""
        offered = {item.value for item in self.items}
        absent = [value for value in dict.fromkeys(values) if value not in offered]
        return [*self.items, *(Item(value, value, gettext("Not available")) for value in absent)]


def menus_of(user: User, options: Options | None, device_type: str) -> dict[str, Menu]:
    secrets = [Item(name, name) for name in user.secrets.values_list("name", flat=True)]
    return {
        "framework": Menu([Item(each.value, each.label, _FRAMEWORK_HINTS.get(each, "")) for each in Framework]),
        "batch.system": Menu([Item("", gettext("Shell text")), *_BATCH_SYSTEMS]),
        "preemptible": Menu([Item("", gettext("Within quota")), Item("True", gettext("Preemptible"), _BORROWING)]),
        "secrets": Menu(secrets),
        "gitSecret": Menu([Item("", gettext("No secret")), *secrets]),
        "image": image_menu(options, device_type) if options else Menu([], closed=False),
        "volumes": Menu([_volume(each, options) for each in options.volumes] if options else []),
        "tolerations": Menu([Item(key, key) for key in options.policy.tolerations] if options else []),
    }


def image_menu(options: Options, device_type: str) -> Menu:
    entries = [entry for entry in options.images if entry.runs_on(device_type)]
    # A pattern is suggested as the beginning of a name.
    items = [Item(entry.reference.removesuffix("*"), entry.reference, entry.description) for entry in entries]
    if options.policy.catalogue_only and not any(entry.reference.endswith("*") for entry in entries):
        prompt = gettext("Choose an image") if items else gettext("No image for this device type")
        return Menu([Item("", prompt), *items])
    return Menu(items, closed=False)


def _volume(volume: Volume, options: Options) -> Item:
    traits = [volume.mount_path]
    if volume.read_only:
        traits.append(gettext("Read-only"))
    if volume.per_user:
        traits.append(gettext("Your own folder"))
    if (having := options.clusters_with(volume)) != options.clusters:
        traits.append(gettext("Only in %(clusters)s") % {"clusters": listing(each.name for each in having)})
    return Item(volume.name, volume.name, " · ".join(traits))
