"""The cluster map: every node and its devices, as one user may see them."""
