"""What `berth-admin replay` reads and prints. The virtual clock is `planning.replay`."""
