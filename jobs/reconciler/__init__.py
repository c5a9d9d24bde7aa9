"""An admitted job in the cluster: creating its objects, following them and clearing them away."""
