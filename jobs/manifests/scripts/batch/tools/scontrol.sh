# shellcheck shell=busybox disable=SC2154,SC2086
# The parts of scontrol that scripts use.
case ${1-} in -*) shift ;; esac
. "$folder/job"
case "${1-} ${2-}" in
  'show hostname' | 'show hostnames') expand_hosts "${3-${SLURM_JOB_NODELIST-}}" ;;
  'show hostlist' | 'show hostlistsorted')
    case ${3-} in /*) set -- "$($busybox cat "$3")" ;; *) set -- "${3-}" ;; esac
    set -- $(expand_hosts "$1") && IFS=, && echo "$*"
    ;;
  'show job'*)
    set -- $job_nodes
    printf '%s\n' "JobId=$job_id JobName=$job_name" "   JobState=RUNNING Restarts=${SLURM_RESTART_COUNT-0}" \
      "   NodeList=${job_nodes// /,}" "   BatchHost=$1" "   NumNodes=$# NumCPUs=$((node_cpus * $#))" \
      "   Command=$folder/script" "   WorkDir=$start_folder"
    ;;
  "requeue $job_id" | "requeue ${array_id:-$job_id}_$array_index")
    echo "berth: The script has asked to be queued again. The job stops now." >&2
    [ -n "$runs_steps" ] || job_nodes=$this_node
    # The nodes are stopped by a process that their signals spare.
    $busybox env -i BERTH_IS_TOOL=1 "$folder/serve" <<END
for node in $job_nodes; do ask \$node requeue; done
END
    ;;
  requeue*) refuse "A job can requeue only itself: scontrol requeue \$SLURM_JOB_ID" ;;
  *) refuse "Inside a job, scontrol can only show hostnames, show hostlist, show job and requeue." ;;
esac
