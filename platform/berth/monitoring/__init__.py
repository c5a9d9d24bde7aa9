"""What an operator sees of Berth itself: its log and its metrics."""
