"""The background passes over the queue: what they read, admit and publish."""
