# shellcheck shell=sh disable=SC2154
# Prepares a node for a PBS or Slurm script. slurm.sh or pbs.sh follows, then the programs in tools/, and then run.sh.
# With BERTH_RUNS_STEPS, only the first node runs the script, and the script starts tasks on the others.
_busybox=$BERTH_TOOLS/busybox _batch=$BERTH_TOOLS/batch
"$_busybox" mkdir -m 700 "$_batch" "$_batch/bin" "$_batch/held" "$_batch/steps"
_job_path=$_batch/bin:$_job_path

# A task inherits ignored signals from the shells above it, which GNU env can undo.
_env="$_busybox env"
! env --default-signal true 2>/dev/null || _env="$(command -v env) --default-signal"

# Writes its input to the file $1, as a program that begins with tools/common.sh.
add_tool() {
  case $1 in
    common | *.awk) "$_busybox" cat ;;
    task) printf '#!%s ash\n_berth_env="%s" _berth_busybox=%s\n' "$_busybox" "$_env" "$_busybox" && "$_busybox" cat ;;
    *) printf '#!%s ash\n. %s/common\n' "$_busybox" "$_batch" && "$_busybox" cat ;;
  esac >"$_batch/$1"
}

# Does the same for a command that scripts call. $2 may be a second name for it.
add_command() {
  add_tool "bin/$1"
  [ -z "${2-}" ] || "$_busybox" cp "$_batch/bin/$1" "$_batch/bin/$2"
}

# Scripts end with `rm -rf $TMPDIR/*` or `rm -rf $SCRATCH/*`, which would reach the volumes if the variable were unset.
"$_busybox" mkdir -p "$BERTH_SCRATCH_DIR/tmp" || fail "There is no folder for TMPDIR."
export TMPDIR="${TMPDIR:-$BERTH_SCRATCH_DIR/tmp}"
export SLURM_TMPDIR="${SLURM_TMPDIR:-$TMPDIR}" PBS_JOBFS="${PBS_JOBFS:-$TMPDIR}"

# With BERTH_SHORT_NAMES, a node's name is what `hostname` prints there, since scripts compare the two.
_nodes=''
for _host in $(printf %s "$BERTH_HOSTS" | "$_busybox" tr , ' '); do
  case ${BERTH_SHORT_NAMES:+short}/$_host in
    short/127.0.0.1) read -r _host </proc/sys/kernel/hostname ;;
    short/*[!0-9.]*) _host=${_host%%.*} ;;
  esac
  _nodes="$_nodes${_nodes:+ }$_host"
done

# The node file has a line for each task. If the tasks do not divide, the first nodes have one more.
_rank=0
for _host in $_nodes; do
  [ "$_rank" -ne "$BERTH_NODE_RANK" ] || _node=$_host
  _task=$_rank _rank=$((_rank + 1))
  while [ "$_task" -lt "$BERTH_TASK_COUNT" ]; do
    printf '%s\n' "$_host"
    _task=$((_task + BERTH_NODE_COUNT))
  done
done >"$_batch/nodes"

# The container sees only the job's GPUs, numbered from 0.
_cards='' _card=0
while [ "$_card" -lt "$BERTH_DEVICES_PER_NODE" ]; do _cards=$_cards${_cards:+,}$_card _card=$((_card + 1)); done
[ -z "${BERTH_HAS_GPUS-}" ] || export CUDA_VISIBLE_DEVICES="${CUDA_VISIBLE_DEVICES-$_cards}"
