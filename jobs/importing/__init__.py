"""Parses a PBS or Slurm script, or a job file, into a job's fields. Nothing here writes to the database.

`script` runs the steps: `directives` finds the header, `slurm` or `pbs` reads its options into a `JobBuilder`, and
`body` warns about the commands. A new directive is a case in `_read_other_option` of `slurm` or `pbs`.
"""
