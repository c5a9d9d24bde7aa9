from berth_client.cli import terminal
from berth_client.cli.failures import usage
from berth_client.cli.parameters import AsJson, Project
from berth_client.client import Client
from berth_client.language import gettext as _
from berth_client.records import Quota


def quota(project: Project = None, as_json: AsJson = False) -> None:
    quotas = fetch_quotas(Client(), project)
    if as_json:
        return terminal.show_json([each.raw for each in quotas])
    rows = [
        (
            each.project,
            each.device_type,
            f"{each.used:g} / {each.limit:g}",
            (f"{each.left:g}", "green" if each.left else "yellow"),
            f"{each.project_used:g} / {each.project_limit:g}",
        )
        for each in quotas
    ]
    return terminal.show_table([_("PROJECT"), _("TYPE"), _("YOU USE"), _("LEFT"), _("THE PROJECT USES")], rows)


def fetch_quotas(client: Client, project: str | None, device_type: str | None = None) -> list[Quota]:
    if not (quotas := client.quotas()):
        raise usage(_("No device type is open to you yet. Ask an administrator to add you to a project with a quota."))
    for option, wanted, field in (("--project", project, "project"), ("--type", device_type, "device_type")):
        names = ", ".join(dict.fromkeys(getattr(each, field) for each in quotas))
        if wanted and not (quotas := [each for each in quotas if getattr(each, field) == wanted]):
            message = _("%(name)s is not open to you. Give %(option)s with one of: %(names)s.")
            raise usage(message % {"name": wanted, "option": option, "names": names})
    return quotas
