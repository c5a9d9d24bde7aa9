"""What `berth-admin demo` puts into an empty database."""
