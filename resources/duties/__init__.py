"""Runs the background work, by Celery or on threads."""
