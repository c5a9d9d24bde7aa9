"""Workers' logs: `keeper` copies them from the cluster, `packing` files them, and `reading` serves them."""
