# shellcheck shell=sh
# Process 1 goes on from files, with short arguments. Otherwise a script's `pgrep -f train.py` would find the script's
# own text there, and `pkill -f` would stop the job. The rest of process 1's script is this function's input.
restart() {
  "$BERTH_TOOLS/busybox" cat >"$BERTH_TOOLS/main" && printf '%s\n' "$1" >"$BERTH_TOOLS/script" && shift &&
    exec /bin/sh "$BERTH_TOOLS/main" "$@" </dev/null
  echo "berth: The BusyBox of Berth's helper image does not run in this image. An administrator must name a static one." >&2
  exit 1
}
