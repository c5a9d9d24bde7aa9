# shellcheck shell=sh disable=SC2154,SC2016,SC2086
# This replaces ../run.sh for a batch script. It has the script's arguments.
"$_busybox" mv "$BERTH_TOOLS/script" "$_batch/script"

# The image's own programs of these names win.
for _name in module ml; do
  ! (PATH=${_job_path#*:} && command -v "$_name" >/dev/null) || "$_busybox" rm "$_batch/bin/$_name"
done
"$_busybox" chmod -R u+x "$_batch"

for _name in ${BERTH_REMOVED_FOLDERS-}; do
  eval "[ -z \"\${$_name-}\" ]" || continue
  "$_busybox" mkdir -p "$BERTH_SCRATCH_DIR/$_name" && export "$_name=$BERTH_SCRATCH_DIR/$_name"
  say "The script removes files in \$$_name, which was not set. It now names an empty folder, which ends with the job."
done

# The tools read the job's facts from a file, because a script may change or clear its variables.
_token='' _list_variables="$_busybox awk -f $_batch/quote.awk -f $_batch/variables.awk"
[ -z "${BERTH_STEP_PORT-}" ] || _token=$("$_busybox" sha256sum <"$BERTH_SSH_KEYS/id_rsa") || fail "The job has no key."
"$_busybox" cat - "$_batch/common" >"$_batch/draft" <<END
caller_changes=\$($_busybox tr '\n\0' '\037\n' </proc/\$\$/environ | $_list_variables $_batch/variables)
busybox=$_busybox folder=$_batch shell=$_shell main_pid=$$
job_nodes='$_nodes' this_node=$_node runs_steps=${BERTH_RUNS_STEPS-} port=${BERTH_STEP_PORT-} token=${_token%% *}
END
"$_busybox" mv "$_batch/draft" "$_batch/common"
PATH=$_job_path "$_busybox" cat /proc/self/environ | "$_busybox" tr '\n\0' '\037\n' |
  $_list_variables >"$_batch/variables"
"$_batch/describe" "${BERTH_SETUP-}" "$("$_busybox" cat "$_batch/script")" "$@" ||
  fail "The helper image's BusyBox cannot run batch scripts."

if [ -n "${BERTH_STEP_PORT-}" ]; then
  if [ "$BERTH_NODE_RANK" -ne 0 ]; then
    say "This node runs the tasks that the script starts. Their output is in the log of node 0."
    supervise "$_batch/listen"
  fi
  "$_batch/listen" &
  "$_batch/await_nodes" &
  wait $! || fail "A node of the job did not answer on port $BERTH_STEP_PORT, where it takes tasks."
fi

# The #! line is followed here, as Linux would.
_interpreter=$_shell _argument=
IFS= read -r _line <"$_batch/script"
case $_line in
  '#!PBS '* | '#!SBATCH '*) ;; # This is a disabled directive.
  '#!'*[![:space:]]*) read -r _interpreter _argument <<END
${_line#??}
END
  ;;
esac
_program=$(PATH=$_job_path && command -v "$_interpreter") ||
  fail "The script's first line names $_interpreter, which this image does not have."
set -- "$_batch/script" "$@"
case ${_interpreter##*/}/$_argument in
  bash/-l | bash/--login | bash/-l[a-z]* | bash/-[a-z]l)
    # A login shell's profile may set PATH anew, and so hide the image's programs.
    set -- -c 'PATH=$BERTH_JOB_PATH:$PATH; . "$0"' "$@"
    export BERTH_JOB_PATH="$_job_path"
    ;;
esac
set -- "$_program" ${_argument:+"$_argument"} "$@"

# A script may set PATH anew, as /etc/profile does. bash then still finds the commands through this function.
_finder='[ ! -x '$_batch'/bin/"$1" ] || exec '$_batch'/bin/"$@"; echo "$0: line $BASH_LINENO: $1: command not found" >&2'
set -- "$_busybox" env "BASH_FUNC_command_not_found_handle%%=() { $_finder; return 127; }" "$@"

# --output and --error get a copy of what goes to the log. The script's end waits until that is written.
if [ -n "${BERTH_OUTPUT_FILE-}${BERTH_ERROR_FILE-}" ] && [ "$BERTH_NODE_RANK" -eq 0 ]; then
  "$_busybox" mkfifo "$_batch/output" "$_batch/errors"
  BERTH_IS_TOOL=1 "$_batch/copy_log" "${BERTH_OUTPUT_FILE-}" <"$_batch/output" &
  _copiers=$! _errors=''
  if [ "${BERTH_ERROR_FILE:-${BERTH_OUTPUT_FILE-}}" != "${BERTH_OUTPUT_FILE-}" ]; then
    BERTH_IS_TOOL=1 "$_batch/copy_log" "$BERTH_ERROR_FILE" <"$_batch/errors" >&2 &
    _copiers="$_copiers $!" _errors=$_batch/errors
  fi
  await_copies() {
    _tries=0
    for _pid in $_copiers; do
      while inspect "$_pid" && [ $((_tries += 1)) -le 100 ]; do "$_busybox" usleep 20000; done
    done
  }
  trap 'await_copies; announce_end' EXIT
  set -- /bin/sh -c 'exec >"$1" 2>"${2:-$1}" && shift 2 && exec "$@"' berth "$_batch/output" "$_errors" "$@"
fi
supervise "$@"
