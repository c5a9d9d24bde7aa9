# shellcheck shell=sh disable=SC2154,SC2016
export SLURM_JOB_NODELIST="${SLURM_JOB_NODELIST-$BERTH_HOSTS}" SLURM_NODELIST="${SLURM_NODELIST-$BERTH_HOSTS}"
export SLURM_NODEID="${SLURM_NODEID-$BERTH_NODE_RANK}" SLURM_LOCALID="${SLURM_LOCALID-0}"
export SLURM_PROCID="${SLURM_PROCID-$((BERTH_NODE_RANK * BERTH_TASKS_PER_NODE))}"
export SLURMD_NODENAME="${SLURMD_NODENAME-$(printf '%s\n' "$BERTH_HOSTS" | cut -d, -f$((BERTH_NODE_RANK + 1)))}"
export SLURM_SUBMIT_DIR="${SLURM_SUBMIT_DIR-$PWD}" SLURM_HOSTFILE="${SLURM_HOSTFILE-$_batch/nodes}"
export SLURM_RESTART_COUNT="${SLURM_RESTART_COUNT-$((BERTH_ATTEMPT - 1))}"

mkdir "$_batch/bin"
cat >"$_batch/bin/srun" <<'END'
#!/bin/sh
case ${1--} in
  -*) echo "berth: srun takes no options here. Write srun COMMAND, or just COMMAND." >&2; exit 2 ;;
esac
exec "$@"
END
chmod +x "$_batch/bin/srun"
export BERTH_SRUN="$_batch/bin/srun"
_job_path=$_batch/bin:$_job_path
# A login shell may set PATH anew, so bash is given srun as a function too.
_function='BASH_FUNC_srun%%=() { /bin/sh "$BERTH_SRUN" "$@"; }'
