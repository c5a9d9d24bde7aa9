"""What an operator sees of Berth itself: health probes, metrics and the log."""
