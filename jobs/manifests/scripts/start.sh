# shellcheck shell=sh
# Every main container's script has this, after functions.sh. A launcher's part and run.sh follow. $1 is the user's command.
# The script's own variables begin with _, so as not to overwrite the job's.

# The job's PATH need not hold the tools used here.
_job_path=$PATH
PATH=$PATH:/usr/bin:/bin:/usr/sbin:/sbin
_shell=$(command -v bash || echo /bin/sh)
_main='' _is_final=''

say() { printf 'berth: %s\n' "$*" >&2; }

fail() {
  say "$@"
  [ ! -w /dev/termination-log ] || printf '%s\n' "$*" >/dev/termination-log
  exit 1
}

# Tells results.sh that the command has ended.
announce_end() {
  true >>"$BERTH_TOOLS/ended"
  [ ! -p "$BERTH_TOOLS/events" ] || echo 1<>"$BERTH_TOOLS/events"
} 2>/dev/null
trap announce_end EXIT

# The tools of a batch script carry its tasks' output, so they get no signal, and end when the tasks have.
is_tool() { [ -n "${BERTH_TASK_COUNT-}" ] && "$BERTH_TOOLS/busybox" grep -qs BERTH_IS_TOOL= "/proc/$1/environ"; }

# The kubelet signals process 1 only, and kills the rest as soon as that has ended.
stop() {
  trap '' TERM INT
  true 2>/dev/null >"$BERTH_TOOLS/stopping"
  find_descendants
  # The pod's grace period also covers the collection of its results, so the command's own is enforced here.
  if [ -n "${BERTH_GRACE_SECONDS-}" ]; then
    trap 'exit 137' ALRM
    { pause "$BERTH_GRACE_SECONDS" && kill -ALRM $$; } >/dev/null 2>&1 &
  fi
  for _pid in $_tree; do is_tool "$_pid" || kill -TERM "$_pid" 2>/dev/null; done
  _code=0
  [ -z "$_main" ] || wait "$_main" 2>/dev/null || _code=$?
  for _pid in $_tree; do
    while inspect "$_pid"; do pause 0.2 || pause 1; done
  done
  # A command that saved its work and left has not finished it, so its pod must not count as succeeded.
  [ "$_code" -ne 0 ] || _code=143
  exit "$_code"
}
trap stop TERM INT

# Saves the variables and the directory for enter.sh. They include secrets, so the file is in memory.
save_variables() (
  umask 077
  export PATH="$_job_path" PWD
  export -p >"$BERTH_TOOLS/variables"
) 2>/dev/null

# Runs the command in the background, because a shell runs no trap while it waits for one in the foreground.
launch() {
  save_variables
  # A background command ignores SIGINT, which GNU env can undo.
  if env --default-signal=INT,QUIT true 2>/dev/null; then set -- "$(command -v env)" --default-signal=INT,QUIT "$@"; fi
  PATH=$_job_path "$@" &
  _main=$!
  [ -z "$_is_final" ] || echo "$_main" 2>/dev/null >"$BERTH_TOOLS/launched"
  wait "$_main"
}

supervise() {
  _is_final=1
  launch "$@"
  conclude "$?"
}

# session.sh and signal.sh replace this.
conclude() { exit "$1"; }

export BERTH_NODE_RANK=$((BERTH_FIRST_RANK + VC_TASK_INDEX))

# These names come from Berth's list of what Volcano sets. The values are expanded, never parsed.
for _name in ${BERTH_RESTORE-}; do
  eval "export $_name=\"\$BERTH_OWN_$_name\""
  unset "BERTH_OWN_$_name"
done

# These are set here and not in the pod, so that the image's values win too.
export PYTHONUNBUFFERED="${PYTHONUNBUFFERED-1}" OMP_NUM_THREADS="${OMP_NUM_THREADS-$BERTH_CPUS_PER_PROCESS}"

# A user id that the image lacks has no name and no home.
[ -n "${USER-}" ] || USER=$(id -un 2>/dev/null) || USER=$BERTH_USER
export USER LOGNAME="${LOGNAME:-$USER}"
has_home() { [ -w "${HOME-}" ] || { mkdir -p "${HOME-}" 2>/dev/null && [ -w "$HOME" ]; }; }
if [ -n "${BERTH_SPARE_HOME-}" ] && ! has_home && mkdir -p "$BERTH_SPARE_HOME"; then
  # What the image keeps in the home that it names, such as packages or models, is linked into the new one.
  if [ "${HOME:-/}" != / ] && [ "$(stat -c %d "$HOME" 2>/dev/null)" = "$(stat -c %d / 2>/dev/null)" ]; then
    cp -Rs "$HOME/." "$BERTH_SPARE_HOME" 2>/dev/null
  fi
  export HOME="$BERTH_SPARE_HOME"
fi

if [ ! -d "$BERTH_OUTPUT_DIR" ]; then
  # Jobs of every user id share the parent, so it is as open as the volume itself.
  mkdir -m "$(stat -c %a "${BERTH_OUTPUT_DIR%/*/*}" 2>/dev/null)" "${BERTH_OUTPUT_DIR%/*}" 2>/dev/null
  mkdir -p "$BERTH_OUTPUT_DIR" || say "User id $(id -u) cannot create the output folder $BERTH_OUTPUT_DIR."
fi

case ${BERTH_WORKING_DIR-} in
  /*) _folder=$BERTH_WORKING_DIR ;;
  '') _folder=${BERTH_CODE_DIR-} ;;
  *) _folder=${BERTH_CODE_DIR:-$PWD}/$BERTH_WORKING_DIR ;;
esac
if [ -n "$_folder" ]; then
  cd "$_folder" 2>/dev/null || fail "The working directory $_folder does not exist, or user id $(id -u) may not enter it."
fi
