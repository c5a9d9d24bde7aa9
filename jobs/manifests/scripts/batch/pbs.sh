# shellcheck shell=sh disable=SC2154
for _host in $_nodes; do
  _card=0
  while [ "$_card" -lt "$BERTH_DEVICES_PER_NODE" ]; do
    printf '%s-gpu%s\n' "$_host" "$_card"
    _card=$((_card + 1))
  done
done >"$_batch/gpus"
export PBS_NODEFILE="${PBS_NODEFILE-$_batch/nodes}" PBS_GPUFILE="${PBS_GPUFILE-$_batch/gpus}"
export PBS_NODENUM="${PBS_NODENUM-$BERTH_NODE_RANK}" PBS_ENVIRONMENT="${PBS_ENVIRONMENT-PBS_BATCH}"
export PBS_O_WORKDIR="${PBS_O_WORKDIR-$PWD}" PBS_O_HOST="${PBS_O_HOST-${_nodes%% *}}"
export PBS_O_HOME="${PBS_O_HOME-${HOME-}}" PBS_O_PATH="${PBS_O_PATH-$_job_path}"

# An MPI that was built for PBS finds the nodes by itself.
if [ -n "${BERTH_RUNS_STEPS-}" ]; then
  export OMPI_MCA_orte_default_hostfile="${OMPI_MCA_orte_default_hostfile-$PBS_NODEFILE}"
  export PRTE_MCA_prte_default_hostfile="${PRTE_MCA_prte_default_hostfile-$PBS_NODEFILE}"
fi
