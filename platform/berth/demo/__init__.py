"""The data that `berth-admin demo` puts into an empty database."""
