"""Applies a site file: plans without a lock, then writes in one short transaction. A dry run only plans."""

from collections.abc import Callable
from dataclasses import dataclass

from django.db import transaction
from django.utils.translation import gettext as _

from accounts.models import User
from berth.documents.items import DocumentError, Item, Remark
from berth.site.checks import Checks
from berth.site.difference import Change, Shown, difference
from berth.site.edits import Edit
from berth.site.groups import follow_groups
from berth.site.history import History
from berth.site.merging import Merge, Strategy
from berth.site.records import Applier, Record
from berth.site.sections import document_of, wanted_by
from berth.site.storing import Changes
from berth.site.tables import Stored
from berth.site.type_names import Survey, survey_if_needed, with_discovered_types
from berth.site.wanted import Wanted
from core.audit.bulk import write_with_retries
from core.audit.origin import Source, changes_from
from resources.models import DeviceType


class SiteConflict(DocumentError):
    """The file changes what someone else has changed too."""


@dataclass(frozen=True)
class Outcome:
    changes: list[Change]
    warnings: list[Remark]
    kept: list[Remark]  # Edits that differ from the file and stay.
    new_users: list[User]  # Those who need a password link.


def site_apply(
    *,
    root: Item,
    dry_run: bool = False,
    strategy: Strategy = Strategy.REFUSE,
    name: str = "",
    by: User | None = None,
    precondition: Callable[[Shown], None] = lambda site: None,
) -> Outcome:
    """Raises DocumentError with everything that is wrong, or SiteConflict, having changed nothing.

    Files that name the same entry need a `name` each. `precondition` gets the site as it is stored, and may raise.
    """
    wanted, applier = wanted_by(root), Applier(name, by.username if by else "")
    survey = survey_if_needed(wanted)
    warnings = list(root.source.warnings)

    def attempt() -> Outcome:
        root.source.warnings[:] = warnings
        record, stored = Record(applier), Stored()
        precondition(before := document_of(stored))
        merge, changes = _plan(wanted, survey, record, stored, strategy)
        root.source.raise_errors()
        if merge.conflicts:
            record.check_is_current()  # Or they may be the changes of another apply of this file.
            raise SiteConflict(*_remarks(merge.conflicts))
        told = difference(before, document_of(merge.site))
        if not dry_run:
            _write(record, record.content_after(wanted), changes)
        return Outcome(told, root.source.warnings, _remarks(merge.kept), [] if dry_run else changes.users_to_invite())

    with changes_from(Source.SITE_FILE, site_file=applier.name):
        return write_with_retries(attempt)


def _plan(wanted: Wanted, survey: Survey, record: Record, stored: Stored, strategy: Strategy) -> tuple[Merge, Changes]:
    """It runs also when errors are known already, so that one run finds the rest of them."""
    start, history = with_discovered_types(stored, wanted, survey), History(stored, record.applier)
    merge = Merge(stored=stored, start=start, wanted=wanted, record=record, history=history, strategy=strategy)
    follow_groups(stored, merge.site)
    declared = (name for name, row in wanted.rows[DeviceType].items() if not row.must_exist)
    types = {name[0] for name in (*start.rows[DeviceType], *declared) if name in merge.site.rows[DeviceType]}
    checks, changes = Checks(stored, merge.site, wanted, survey, types), Changes(stored, merge.site)
    checks.run()
    changes.check(checks)
    _check_stays_in(record.applier.user, wanted)
    return merge, changes


def _write(record: Record, content: str | None, changes: Changes) -> None:
    if content is not None or not changes.is_empty:
        changes.stage()
        with transaction.atomic():
            record.write(content)
            changes.write()


def _check_stays_in(caller: str, wanted: Wanted) -> None:
    """As in the admin pages, so that a site always keeps one administrator."""
    if row := wanted.rows[User].get((caller,)):
        for column in ("is_superuser", "is_active"):
            if row.given.get(column) is False:
                row.place_of(column).error(_("Only another administrator can change this for you."))


def _remarks(edits: list[Edit]) -> list[Remark]:
    return sorted(dict.fromkeys(edit.remark for edit in edits), key=lambda remark: remark.line)
