"""The ways in beside a plain password, and what slows down guessing."""
