"""Reads the job list and the queue, a page at a time."""
