"""Quota sync: copies each project's limits into the cluster, to limit work that does not come through Berth."""
