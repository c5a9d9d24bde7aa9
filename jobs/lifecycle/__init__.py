"""Changes of a job's state (`transitions`), and the events, counters and notifications that go with them."""
