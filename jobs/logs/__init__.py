"""Workers' logs. `streaming` and `writing` copy them in, `archiving` moves them to files, `reading` serves them."""
