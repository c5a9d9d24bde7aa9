"""Fills in the form from a batch script or a job file."""

from functools import partial
from pathlib import PurePath
from typing import Any

from django.http import HttpResponse
from django.shortcuts import redirect
from django.utils.translation import gettext as _
from django.views.decorators.http import require_http_methods

from accounts.models import User
from jobs.importing.device_types import load_open_types
from jobs.importing.job_file import parse_job_file
from jobs.importing.results import ParseError, ParseResult, parse_error
from jobs.importing.script import MAX_SCRIPT_BYTES, parse_script
from web.access import PageRequest, signed_in
from web.form.draft import Draft, size_key
from web.form.fields import KEPT_WITH_A_SCRIPT
from web.form.page import form_page
from web.views.submit import whole_page

_JOB_FILES = (".yaml", ".yml", ".json")
_KEPT = ("project", "deviceType", "image")
_KEPT_WITH_A_SCRIPT = (*_KEPT, *KEPT_WITH_A_SCRIPT, "volumesNamed")


@signed_in
@require_http_methods(["GET", "HEAD", "POST"])
def import_file(request: PageRequest) -> HttpResponse:
    if request.method != "POST":
        return redirect("new-job")
    before, pasted = Draft.posted(request.POST), request.POST.get("script", "")
    try:
        imported, keeping = _read(request, pasted)
    except ParseError as error:
        return whole_page(
            request, {**form_page(request.user, before), "import_faults": error.problems, "pasted": pasted}
        )
    draft = before.with_imported(imported.job, keeping=keeping)
    draft.values["imported"] = "1"
    draft.set_notes("importWarnings", imported.warnings)
    return whole_page(request, _page_with_exact_size(request.user, draft))


def _read(request: PageRequest, pasted: str) -> tuple[ParseResult, tuple[str, ...]]:
    file = request.FILES.get("scriptFile")
    if bool(file) == bool(pasted.strip()):
        raise parse_error(None, _("Give either the script's text or a file."))
    read = partial(parse_script, open_types=load_open_types(request.user), framework=request.POST.get("framework"))
    if file is None:
        return read(pasted), _KEPT_WITH_A_SCRIPT
    name, content = PurePath(file.name or ""), file.read(MAX_SCRIPT_BYTES + 1)
    is_job_file = name.suffix.lower() in _JOB_FILES
    imported = parse_job_file(content) if is_job_file else read(content)
    imported.job.setdefault("name", name.stem)
    return imported, _KEPT if is_job_file else _KEPT_WITH_A_SCRIPT


def _page_with_exact_size(user: User, draft: Draft) -> dict[str, Any]:
    """The form would move a size that it has not shown to the nearest on offer, and so run another job."""
    page = form_page(user, Draft(dict(draft.values)))
    if "card" in page:
        draft.values["shown"] = size_key(
            page["project"], page["card"].name, draft.get("kind"), draft.count("devicesPerNode", 1)
        )
    return form_page(user, draft)
