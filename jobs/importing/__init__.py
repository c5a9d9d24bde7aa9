"""Reads a PBS or Slurm script, or a job file, into a job's fields. Nothing here stores anything."""
