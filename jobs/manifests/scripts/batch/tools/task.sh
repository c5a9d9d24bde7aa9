# shellcheck shell=busybox disable=SC2154,SC2086,SC2016
# The last stage before a task's command, which is in its arguments. It has the task's variables, so it must set none
# that a script may use, and it does without common.sh.
if [ -n "${BERTH_STEP-}" ] && [ -d "$BERTH_STEP" ]; then
  echo $$ >>"$BERTH_STEP/pids"
  [ ! -e "$BERTH_STEP/ended" ] || exit 143
fi
unset ${BERTH_UNSET-} BERTH_UNSET
[ -d "${TMPDIR:-/}" ] || $_berth_busybox mkdir -p "$TMPDIR"
[ -z "${SLURM_STEP_ID-}" ] || export SLURM_TASK_PID=$$

# Slurm looks in the current folder too. The shell's own search would find its built-in commands.
_berth_program=$1 _berth_rest=${PATH-/usr/bin:/bin}:.:
case $1 in */*) _berth_rest='' ;; esac
while [ -n "$_berth_rest" ]; do
  _berth_program=${_berth_rest%%:*} _berth_rest=${_berth_rest#*:}
  _berth_program=${_berth_program:-.}/$1
  [ ! -f "$_berth_program" ] || [ ! -x "$_berth_program" ] || break
done
if [ ! -e "$_berth_program" ]; then
  echo "error: execve(): $1: No such file or directory" >&2
  exit 2
elif [ -d "$_berth_program" ] || [ ! -x "$_berth_program" ]; then
  echo "error: execve(): $1: Permission denied" >&2
  exit 13
fi
shift
# env would take a path with = for a variable.
set -- "$_berth_program" "$@"
case $1 in *=*) set -- /bin/sh -c 'exec "$0" "$@"' "$@" ;; esac
eval "_nl=\$'\\n' && set -- ${BERTH_OTHER_VARIABLES-} \"\$@\""
unset BERTH_OTHER_VARIABLES
exec $_berth_env "$@"
