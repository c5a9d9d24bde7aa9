"""Projects and their members, with each limit beside what is in use against it."""

from collections.abc import Callable
from functools import partial
from typing import Any

from django import forms
from django.contrib import admin
from django.core.exceptions import ValidationError
from django.db.models import Count
from django.http import HttpRequest
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _
from unfold.forms import PaginationInlineFormSet

from accounts.admin import GroupRuleInline
from accounts.models import Project
from accounts.services import check_name_is_distinct, project_save
from accounts.sign_in.groups import members_follow_rules
from core.admin import BulkDeleteAdmin, ReportingAdmin, RowInline, as_lines, checked_form
from kube.quantities import format_amount
from quotas.admin.fields import QuantityField
from quotas.admin.limits import PARTS, LimitInline
from quotas.admin.locking import LocksProjects
from quotas.admin.members import MembershipInline
from quotas.admin.use import project_use, project_words
from quotas.allocations import current_usage
from quotas.limit_book import LimitBook
from quotas.links import links_check, links_save
from quotas.models import ProjectCaps, ProjectCluster, ProjectQuota
from quotas.selectors import project_standing
from quotas.services import limits_changed
from resources.amounts import parse_cpu, parse_memory


def _cap(resource: str, parse: Callable[[str], int], label: Any, hint: Any) -> QuantityField:
    return QuantityField(parse, partial(format_amount, resource), label=label, hint=hint, empty=_("No cap"))


class CapsForm(forms.ModelForm[ProjectCaps]):
    cpu_millis = _cap("cpu", parse_cpu, _("CPU"), _("A number of CPUs, such as 64."))
    memory_bytes = _cap("memory", parse_memory, _("Memory"), _("An amount such as 512Gi."))


class LinkFormSet(PaginationInlineFormSet):  # type: ignore[misc]  # Unfold ships no types.
    @property
    def wanted(self) -> list[ProjectCluster]:
        return [form.instance for form in self.forms if form.cleaned_data and form not in self.deleted_forms]

    def clean(self) -> None:
        super().clean()
        if not any(self.errors):
            try:
                links_check(self.instance, [link.cluster for link in self.wanted])
            except ValidationError as error:
                raise ValidationError(error.messages) from None


class LinkInline(RowInline):
    model = ProjectCluster
    formset = LinkFormSet
    fields = ["cluster", "namespace", "queue"]
    editable_keys = ["cluster"]  # This is how a project moves, or reorders its clusters.
    min_num = 1
    verbose_name_plural = _("clusters: first its home, then those that jobs overflow to")


class ProjectQuotaInline(LimitInline):
    model = ProjectQuota
    fields = ["device_type", *PARTS, "member_devices", "in_use"]
    ordering = ["device_type__name"]

    @admin.display(description=_("in use"))
    def in_use(self, quota: ProjectQuota) -> str:
        return project_use([quota])[0] if quota.pk else "-"


class CapsInline(LimitInline):
    model = ProjectCaps
    form = CapsForm
    fields = ["cpu_millis", "memory_bytes", "running_jobs", "in_use"]
    extra = 1
    can_delete = False

    @admin.display(description=_("in use"))
    def in_use(self, caps: ProjectCaps) -> str:
        usage = current_usage()
        cpu, memory, jobs = (usage.project_total(caps.project_id, name) for name in ("cpu", "memory", "jobs"))
        amounts = {"cpu": f"{cpu / 1000:g}", "memory": f"{memory / 2**30:.0f}", "jobs": jobs}
        return gettext("CPU %(cpu)s, memory %(memory)s GiB, jobs %(jobs)s") % amounts


class MemberInline(MembershipInline):
    fields = ["user", "role", "from_groups", "own_quotas"]
    autocomplete_fields = ["user"]
    ordering = ["user__username"]
    per_page = 50  # Keeps the form under DATA_UPLOAD_MAX_NUMBER_FIELDS.
    verbose_name = _("member")
    verbose_name_plural = _("members")


@admin.register(Project)
class ProjectAdmin(LocksProjects, BulkDeleteAdmin, ReportingAdmin):
    project_path = "pk"
    form = checked_form(check_name_is_distinct)
    inlines = [LinkInline, ProjectQuotaInline, CapsInline, MemberInline, GroupRuleInline]
    list_display = ["name", "description", "cluster", "members", "devices_in_use"]
    search_fields = ["name", "description"]
    ordering = ["name"]

    def load_reports(self, rows: list[Project]) -> list[str]:
        usage, book = current_usage(), LimitBook(projects=[project.pk for project in rows])
        return [
            as_lines(
                f"{name}: {project_words(standing)}"
                for name in book.open_types(project.pk)
                if (standing := project_standing(book, project.pk, name, usage))
            )
            for project in rows
        ]

    def get_queryset(self, request: HttpRequest) -> Any:
        projects = super().get_queryset(request).annotate(member_count=Count("memberships"))
        return projects.prefetch_related("cluster_links__cluster")

    def get_readonly_fields(self, request: HttpRequest, obj: Any = None) -> Any:
        # The namespace, the Queue and users' scripts all go by the name.
        return ["name"] if obj and obj.jobs.exists() else []

    def get_fields(self, request: HttpRequest, obj: Any = None) -> Any:
        return ["name", *(name for name in super().get_fields(request, obj) if name != "name")]

    def save_model(self, request: HttpRequest, obj: Project, form: Any, change: bool) -> None:
        project_save(project=obj)
        limits_changed(obj)  # Its members may have changed too.

    def save_related(self, request: HttpRequest, form: Any, formsets: Any, change: bool) -> None:
        super().save_related(request, form, formsets, change)
        members_follow_rules(project=form.instance)

    def save_formset(self, request: HttpRequest, form: Any, formset: Any, change: bool) -> None:
        if not isinstance(formset, LinkFormSet):
            super().save_formset(request, form, formset, change)
            return
        formset.save(commit=False)  # Only notes what changed. Rows can trade clusters, so they are stored together.
        links_save(project=form.instance, wanted=formset.wanted)

    @admin.display(description=_("cluster"))
    def cluster(self, project: Project) -> str:
        return ", ".join(link.cluster.name for link in project.cluster_links.all())

    @admin.display(description=_("members"), ordering="member_count")
    def members(self, project: Any) -> Any:
        return project.member_count

    @admin.display(description=_("devices in use"))
    def devices_in_use(self, row: Any) -> Any:
        return row.report
