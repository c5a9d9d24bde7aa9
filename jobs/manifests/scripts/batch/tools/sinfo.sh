# shellcheck shell=busybox disable=SC2154,SC2086
# Lists the job's own nodes. DeepSpeed takes this command as the sign that there is Slurm.
set -- $job_nodes
printf '%s\n' "PARTITION NODES STATE NODELIST" "${SLURM_JOB_PARTITION-} $# alloc ${job_nodes// /,}"
