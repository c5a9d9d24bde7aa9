"""Answers about a job before it is submitted."""
