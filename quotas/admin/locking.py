from collections.abc import Collection

from core.admin import BerthAdmin
from quotas.allocations import projects_lock


class LocksProjects(BerthAdmin):
    """Takes the projects' locks before the rows', as imports, managers' edits and admission do."""

    project_path = "project"

    def lock(self, ids: Collection[int]) -> None:
        projects_lock(set(self.model._default_manager.filter(pk__in=ids).values_list(self.project_path, flat=True)))
        super().lock(ids)
