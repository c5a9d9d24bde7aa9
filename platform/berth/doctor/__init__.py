"""The checks of `berth-admin doctor`. They change nothing."""
