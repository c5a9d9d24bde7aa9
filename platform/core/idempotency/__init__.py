"""Makes a repeated request act only once: a double click, a reload, or a retry with an Idempotency-Key."""
