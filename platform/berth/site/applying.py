"""Stores a site file in one transaction. A dry run does the same and rolls back, so the two cannot disagree."""

import re
from dataclasses import dataclass
from typing import TypeVar

from django.db import IntegrityError, transaction
from django.utils.translation import gettext as _

from accounts.models import Project, User
from accounts.projects import project_save
from accounts.sign_in.groups import members_follow_rules
from accounts.users import user_find, user_save
from berth.audit.origin import Source, changes_from
from berth.documents.items import DocumentError, Item, Remark
from berth.site.cluster_rows import put_links
from berth.site.difference import Change, difference
from berth.site.keys import Entry
from berth.site.sections import CLUSTERS, DEFINING_KEYS, DEVICE_TYPES, PROJECTS, SITE, USERS, current_site
from berth.site.type_names import Survey, declares, resolve_type_names, survey_if_needed
from resources.models import Cluster, DeviceType
from resources.offers import VENDORS
from resources.services import cluster_save, device_type_save

Named = TypeVar("Named", Cluster, DeviceType, Project)


@dataclass(frozen=True)
class Outcome:
    changes: list[Change]
    warnings: list[Remark]
    new_users: list[User]


def site_apply(*, root: Item, dry_run: bool = False, by: User | None = None) -> Outcome:
    """Raises DocumentError with everything that is wrong, having changed nothing."""
    site = SITE.read_or_report(root) or Entry(root, {})
    survey = survey_if_needed(site)
    try:
        with transaction.atomic(), changes_from(Source.SITE_FILE):
            before, old_users = current_site(), set(User.objects.values_list("pk", flat=True))
            # Also when errors are known already, so that one run finds the rest of them.
            _store(site, survey)
            if by:
                _check_stays_in(by, site)
            root.source.raise_errors()
            new_users = [user for user in User.objects.order_by("username") if user.pk not in old_users]
            outcome = Outcome(difference(before, current_site()), root.source.warnings, [] if dry_run else new_users)
            transaction.set_rollback(dry_run)
    except IntegrityError as error:
        message = _("Something else changed the database meanwhile; try again.")
        raise DocumentError(f"{message} ({error})") from None
    return outcome


def _check_stays_in(user: User, site: Entry) -> None:
    """As in the admin pages, so that a site always keeps one administrator."""
    for entry in site.values.get("users", []):
        for key in ("administrator", "active"):
            if entry.values.get(key) is False and user_find(entry.values["name"]) == user:
                entry.item.at(key).error(_("Only another administrator can change this for you."))


def _store(site: Entry, survey: Survey) -> None:
    clusters, types = site.values.get("clusters", []), site.values.get("deviceTypes", [])
    for entry in clusters:
        _store_cluster(entry)
    for entry in filter(declares, types):
        _store_device_type(entry)
    resolve_type_names(site, survey)
    for entry in types:
        if not declares(entry):
            _store_device_type(entry)
    for entry in site.values.get("users", []):
        _store_user(entry)
    site.item.source.cluster_names = {each.values["name"] for each in clusters}
    for entry in site.values.get("projects", []):
        _store_project(entry)
    SITE.put_rest(None, site)


def _store_cluster(entry: Entry) -> None:
    cluster = _stored_or_new(Cluster, entry.values["name"])
    CLUSTERS.record.fill(cluster, entry)
    with CLUSTERS.record.reporting(entry.item):
        cluster_save(cluster=cluster)
        CLUSTERS.record.put_rest(cluster, entry)


def _store_device_type(entry: Entry) -> None:
    device_type = _stored_or_new(DeviceType, entry.values["name"])
    if device_type.pk is None and not declares(entry):
        return  # Reported as unknown.
    DEVICE_TYPES.record.fill(device_type, entry, keep=() if declares(entry) else DEFINING_KEYS)
    if declares(entry) and "kind" not in entry.values:
        vendors = (each for each in VENDORS if re.fullmatch(each.whole, device_type.resource))
        device_type.kind = next((vendor.kind.value for vendor in vendors), device_type.kind)
    with DEVICE_TYPES.record.reporting(entry.item):
        device_type_save(device_type=device_type)
        DEVICE_TYPES.record.put_rest(device_type, entry)


def _store_user(entry: Entry) -> None:
    user = user_find(entry.values["name"]) or User()
    USERS.record.fill(user, entry)
    with USERS.record.reporting(entry.item):
        user_save(user=user)
        USERS.record.put_rest(user, entry)


def _store_project(entry: Entry) -> None:
    project = _stored_or_new(Project, entry.values["name"])
    PROJECTS.record.fill(project, entry)
    with PROJECTS.record.reporting(entry.item):
        project_save(project=project)
        PROJECTS.record.put_rest(project, entry)
        put_links(project, entry)
        members_follow_rules(project=project)


def _stored_or_new(model: type[Named], name: str) -> Named:
    # Compared again, because MySQL would also match another letter case.
    return next((row for row in model.objects.filter(name=name) if row.name == name), None) or model(name=name)
