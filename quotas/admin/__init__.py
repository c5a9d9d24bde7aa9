from quotas.admin import limits, projects

__all__ = ["limits", "projects"]
