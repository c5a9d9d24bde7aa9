# shellcheck shell=sh disable=SC2154
# Sends the job's signal before the time in BERTH_DEADLINE_FILE, and tells Berth if the command exits after it.
_signalled=$BERTH_TOOLS/signalled

# Sets _due_at. However short the limit, the command gets the first half of it.
is_due() {
  { read -r _due_at <"$BERTH_DEADLINE_FILE"; } 2>/dev/null || return 1
  case $_due_at in '' | *[!0-9]*) return 1 ;; esac
  _lead=$(((_due_at - _started) / 2))
  _due_at=$((_due_at - (_lead < BERTH_SIGNAL_SECONDS ? _lead : BERTH_SIGNAL_SECONDS)))
  [ "$(now)" -ge "$_due_at" ]
}

# Sets _handlers to the processes that catch the signal. It would kill any other, such as a shell or torchrun.
find_handlers() {
  _handlers='' _catching_all=''
  find_descendants
  [ -z "${BERTH_SIGNALS_SCRIPT-}" ] || { read -r _tree <"$BERTH_TOOLS/launched"; } 2>/dev/null || _tree=''
  for _pid in $_tree; do
    _caught=0 _program=
    while read -r _key _value; do
      case $_key in Name:) _program=$_value ;; SigCgt:) _caught=$((0x${_value#????????})) ;; esac
    done 2>/dev/null <"/proc/$_pid/status"
    case $_pid:$_program in "$_watcher":* | *:sshd* | *:busybox) continue ;; esac
    [ $((_caught >> (BERTH_SIGNAL_NUMBER - 1) & 1)) -eq 1 ] || continue
    ! is_tool "$_pid" || continue
    # With a trap on EXIT, bash catches every fatal signal, even SIGVTALRM, only to run that trap and die.
    if [ $((_caught >> 25 & 1)) -eq 1 ]; then _catching_all="$_catching_all $_pid"; else _handlers="$_handlers $_pid"; fi
  done
  _handlers=${_handlers:-$_catching_all}
}

# The signal is sent once, and again if the limit is extended. A process that is slow to set its handler still gets it.
watch_deadline() {
  read -r _watcher _ </proc/self/stat
  _sent_for=0 _missed_for=0
  while pause 1; do
    is_due && [ "$_due_at" -gt "$_sent_for" ] || continue
    find_handlers
    if [ -n "$_handlers" ]; then
      _sent_for=$_due_at
      echo "$_handlers" >"$_signalled"
      say "The time limit is near. Sending SIG$BERTH_SIGNAL."
      for _pid in $_handlers; do kill -"$BERTH_SIGNAL" "$_pid" 2>/dev/null; done
    elif [ "$_missed_for" != "$_due_at" ]; then
      _missed_for=$_due_at
      say "The time limit is near, but no process here handles SIG$BERTH_SIGNAL."
    fi
  done
}
# A signal for the script alone is not sent on the nodes that only run its tasks.
if [ -z "${BERTH_SIGNALS_SCRIPT-}" ] || [ -z "${BERTH_RUNS_STEPS-}" ] || [ "$BERTH_NODE_RANK" -eq 0 ]; then watch_deadline & fi

# A failed pod would make Volcano stop the other workers while they save. So the message has the exit code instead.
conclude() {
  _handlers=
  { read -r _handlers <"$_signalled"; } 2>/dev/null
  if [ -e "$BERTH_DONE_FILE" ]; then
    [ "$1" -ne 0 ] || printf berth-done >"$BERTH_TERMINATION_LOG"
    exit "$1"
  fi
  # A worker that handles no signal fails when its peers leave.
  [ -n "$_handlers" ] || { [ "$1" -ne 0 ] && is_due; } || exit "$1"
  for _pid in $_handlers; do
    while inspect "$_pid"; do pause 0.2 || pause 1; done
  done
  printf 'berth-signalled %s' "$1" >"$BERTH_TERMINATION_LOG"
  exit
}
