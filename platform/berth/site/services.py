"""Applies a site file: plans without a lock, then writes in one short transaction. A dry run only plans."""

from collections.abc import Callable
from dataclasses import dataclass

from django.db import transaction
from django.utils.translation import gettext as _

from accounts.models import User
from berth.site.checks import Checks
from berth.site.diff import Change, Document, diff_sites
from berth.site.discovery import NodeListing, list_nodes_if_needed, with_discovered_types
from berth.site.history import Edit, History
from berth.site.last_applied import AppliedRecord, Applier
from berth.site.merging import Merge, Strategy, follow_groups
from berth.site.schema import read_desired_site, render_site
from berth.site.tables import DesiredSite, StoredSite
from berth.site.writing import SiteWriter
from core.audit.bulk import write_with_retries
from core.audit.origin import Source, changes_from
from core.parsing.documents import DocumentError, Item, Problem
from resources.models import DeviceType


class SiteConflict(DocumentError):
    """The file changes what someone else has changed too."""


@dataclass(frozen=True)
class ApplyResult:
    changes: list[Change]
    warnings: list[Problem]
    kept: list[Problem]  # Edits that differ from the file and stay.
    new_users: list[User]  # Those who need a password link.


def site_apply(
    *,
    root: Item,
    dry_run: bool = False,
    strategy: Strategy = Strategy.REFUSE,
    name: str = "",
    by: User | None = None,
    precondition: Callable[[Document], None] = lambda site: None,
) -> ApplyResult:
    """Raises DocumentError with everything that is wrong, or SiteConflict, having changed nothing.

    Files that name the same entry need a `name` each. `precondition` gets the site as it is stored, and may raise.
    """
    wanted, applier = read_desired_site(root), Applier(name, by.username if by else "")
    survey = list_nodes_if_needed(wanted)
    warnings = list(root.source.warnings)

    def attempt() -> ApplyResult:
        root.source.warnings[:] = warnings
        record, stored = AppliedRecord(applier), StoredSite()
        precondition(before := render_site(stored))
        merge, changes = _plan(wanted, survey, record, stored, strategy)
        root.source.raise_errors()
        if merge.conflicts:
            record.check_is_current()  # Or they may be the changes of another apply of this file.
            raise SiteConflict(*_remarks(merge.conflicts))
        told = diff_sites(before, render_site(merge.site))
        if not dry_run:
            _write(record, record.content_after(wanted), changes)
        return ApplyResult(
            told, root.source.warnings, _remarks(merge.kept), [] if dry_run else changes.users_to_invite()
        )

    with changes_from(Source.SITE_FILE, site_file=applier.name):
        return write_with_retries(attempt)


def _plan(
    wanted: DesiredSite, survey: NodeListing, record: AppliedRecord, stored: StoredSite, strategy: Strategy
) -> tuple[Merge, SiteWriter]:
    """It runs also when errors are known already, so that one run finds the rest of them."""
    start, history = with_discovered_types(stored, wanted, survey), History(stored, record.applier)
    merge = Merge(stored=stored, start=start, wanted=wanted, record=record, history=history, strategy=strategy)
    follow_groups(stored, merge.site)
    declared = (name for name, row in wanted.rows[DeviceType].items() if not row.must_exist)
    types = {name[0] for name in (*start.rows[DeviceType], *declared) if name in merge.site.rows[DeviceType]}
    checks, changes = Checks(stored, merge.site, wanted, survey, types), SiteWriter(stored, merge.site)
    checks.run()
    changes.check(checks)
    _check_stays_in(record.applier.user, wanted)
    return merge, changes


def _write(record: AppliedRecord, content: str | None, changes: SiteWriter) -> None:
    if content is not None or not changes.is_empty:
        changes.stage()
        with transaction.atomic():
            record.write(content)
            changes.write()


def _check_stays_in(caller: str, wanted: DesiredSite) -> None:
    """As in the admin pages, so that a site always keeps one administrator."""
    if row := wanted.rows[User].get((caller,)):
        for column in ("is_superuser", "is_active"):
            if row.given.get(column) is False:
                row.place_of(column).error(_("Only another administrator can change this for you."))


def _remarks(edits: list[Edit]) -> list[Problem]:
    return sorted(dict.fromkeys(edit.remark for edit in edits), key=lambda remark: remark.line)
