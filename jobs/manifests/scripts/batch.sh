# shellcheck shell=sh
# Makes a folder and the node file for a PBS or Slurm script. pbs.sh or slurm.sh follows, and then run_script.sh.
_batch=$(mktemp -d 2>/dev/null || mktemp -d /dev/shm/batch.XXXXXX) || fail "There is no folder to keep the script in."
# Scripts end with `rm -rf $TMPDIR/*`, which would reach the volumes if it were unset.
[ -n "${TMPDIR-}" ] || { mkdir "$_batch/tmp" && export TMPDIR="$_batch/tmp"; } || fail "There is no folder for TMPDIR."
for _host in $(printf %s "$BERTH_HOSTS" | tr , ' '); do
  _task=0
  while [ "$_task" -lt "$BERTH_TASKS_PER_NODE" ]; do
    printf '%s\n' "$_host"
    _task=$((_task + 1))
  done
done >"$_batch/nodes"
_function=
