"""Makes a request that is sent twice act once: a double click, a reload, or a retry with an Idempotency-Key."""
