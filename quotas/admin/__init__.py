from quotas.admin import limits, members, projects

__all__ = ["limits", "members", "projects"]
