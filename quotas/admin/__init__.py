from quotas.admin import limits, members, projects, raises

__all__ = ["limits", "members", "projects", "raises"]
