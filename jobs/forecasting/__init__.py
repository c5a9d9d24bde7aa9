"""Answers questions about a job before it is submitted. Nothing in this package writes to the database."""
