"""Background tasks that bring the cluster and the database into agreement about admitted jobs.

`attempts` is the main loop. It uses `observation` to read the cluster, `diagnosis` to interpret the pods, and
`creation` and `termination` to change the cluster. The other three modules are tasks of their own.
"""
