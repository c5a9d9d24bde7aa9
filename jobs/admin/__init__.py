from jobs.admin import grants, jobs

__all__ = ["grants", "jobs"]
