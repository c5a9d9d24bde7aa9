"""Runs the background tasks for each cluster: through Celery if there is a Redis, and otherwise on threads."""
