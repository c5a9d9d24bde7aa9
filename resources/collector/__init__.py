"""Keeps the stored inventory up to date: `watcher` does so with watches, and `poller` while those are down."""
