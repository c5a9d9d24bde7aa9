"""The scheduler, which admits queued jobs. Start reading at `ClusterScheduler.run_cycle` in `cycle`."""
