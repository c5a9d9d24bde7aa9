"""Keeps a form that was opened earlier from undoing what has changed since."""
