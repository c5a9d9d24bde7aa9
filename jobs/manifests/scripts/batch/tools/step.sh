# shellcheck shell=busybox disable=SC2154,SC2086,SC2016
# Runs the step whose plan and settings are in the folder $1, and exits with its code. srun, pbsdsh and ssh end as this.
step=$1 mode=${2-} caller=${3-}
. "$step/settings"
kill_wait=30 # This is Slurm's time between SIGTERM and SIGKILL.

# This process only turns signals into events. The work is done in a session of its own, which a signal to the caller's
# process group does not reach.
if [ "$mode" != supervise ]; then
  exec 6<>"$(make_pipe "$step/events")" 3<&0
  for signal in USR1 USR2 INT; do trap "echo signal $signal >&6" $signal; done
  trap 'echo terminate >&6' TERM HUP QUIT
  $busybox setsid "$0" "$step" supervise $$ <&3 3<&- &
  supervisor=$!
  while kill -0 $supervisor 2>/dev/null; do wait $supervisor; done
  read -r status <"$step/status"
  $busybox rm -rf "$step" "$folder/held/$$"
  exit "${status:-1}"
fi

nodes=$($busybox awk '!seen[$1]++ { print $1 }' "$step/plan")

# Prints the stream $1 of all nodes. $2 is the pattern of its file.
gather() {
  local node
  if [ "$2" = none ] || [ "$2" = /dev/null ]; then
    gather "$1" '' >/dev/null
  elif [ -n "$2" ] && ! is_per_task "$2"; then
    gather "$1" '' | (cd "$directory" 2>/dev/null; write_file "$(expand_name "$2" "$step_number" 0 0)")
  elif [ "$nodes" = "${nodes%%"$_nl"*}" ]; then
    ask "$nodes" "take $id $1"
  else
    for node in $nodes; do ask "$node" "take $id $1" | by_lines & done
    wait
  fi
}

# Passes on the stream $1, whose file has the pattern $2. The tasks' output is read to its end even if the caller's reader
# has gone, as the tee of `srun ... | tee` does when the job is stopped. The tasks would otherwise die while they save.
# During a stop, the rest goes to the log.
deliver() {
  if [ -n "$2" ]; then
    gather "$1" "$2" | to_log
  else
    gather "$1" '' | {
      $pass_on 2>/dev/null && return
      [ ! -e "$folder/../stopping" ] || to_log 2>/dev/null
      $pass_on >/dev/null
    }
  fi
}

signal_nodes() {
  local node
  for node in $nodes; do ask "$node" "signal_tasks $id $1" >/dev/null & done
}

# Raises the event $2 after $1 seconds.
after() { { $busybox sleep "$1" && echo "$2" >&6; } >/dev/null 2>&1 & }

end_tasks() {
  [ -z "$is_ending" ] || return
  is_ending=1
  signal_nodes TERM
  after $kill_wait kill
}

# As in Slurm, the highest code counts, and a death by a signal counts before any exit.
record_exit() {
  local rank=$(($2 > 128 && $2 <= 192 ? $2 + 256 : $2)) cause="Exited with exit code $2"
  [ "$rank" -le "$worst" ] || worst=$rank
  [ "$rank" -lt 256 ] || cause="Killed by SIG$(kill -l $(($2 - 128)))"
  [ "$2" -eq 0 ] || [ "$name" = ssh ] || echo "$name: error: $3: task $1: $cause" >&2
  [ "$2" -eq 0 ] || [ -z "$kills_on_bad_exit" ] || end_tasks
  [ $((ended += 1)) -gt 1 ] || [ "$wait_seconds" -eq 0 ] || after "$wait_seconds" kill
}

for pattern in "$output" "$errors"; do
  [ -z "$pattern" ] || is_per_task "$pattern" ||
    (cd "$directory" 2>/dev/null; empty_file "$(expand_name "$pattern" "$step_number" 0 0)")
done
exec 3<&0 </dev/null
{ deliver output "$output"; echo stream_ended >&6; } 3<&- &
{ deliver errors "$errors" >&2; echo stream_ended >&6; } 3<&- &
{ while kill -0 "$caller"; do $busybox sleep 1; done; echo terminate >&6; } >/dev/null 2>&1 3<&- &
inputs='' nodes_left=0 streams_left=2
for node in $nodes; do
  nodes_left=$((nodes_left + 1))
  tasks=$($busybox awk -v node="$node" '$1 == node "" { $1 = ""; printf " \"%s\"", substr($0, 2) }' "$step/plan")
  {
    ask "$node" "$($busybox cat "$step/settings"); run_tasks $tasks" | while read -r line; do echo "$line $node"; done
    echo node_ended
  } >&6 3<&- &
  [ -n "$has_input" ] || continue
  inputs="$inputs $(make_pipe "$step/input.$node")"
  { echo "give $id" && $pass_on <"$step/input.$node"; } 2>/dev/null 3<&- | send "$node" no-reply >/dev/null 2>&1 3<&- &
done >/dev/null
[ -z "$inputs" ] || (trap '' PIPE && exec $busybox tee $inputs <&3 >/dev/null 2>&1) &
exec 3<&-
[ "$limit_seconds" -eq 0 ] || after "$limit_seconds" time_limit

worst=0 ended=0 is_ending='' was_terminated=''
while [ $((nodes_left || (streams_left && ended == task_count))) -eq 1 ] && read -r event details <&6; do
  case $event in
    exit) record_exit $details ;;
    node_ended) nodes_left=$((nodes_left - 1)) ;;
    stream_ended) streams_left=$((streams_left - 1)) ;;
    signal) signal_nodes "$details" ;;
    terminate) was_terminated=1 && end_tasks ;;
    time_limit) echo "$name: error: The step has reached its time limit." >&2 && end_tasks ;;
    kill) if [ "$nodes_left" -gt 0 ]; then signal_nodes KILL; elif [ -n "$was_terminated" ]; then break; fi ;;
  esac
done
if [ "$ended" -lt "$task_count" ]; then
  echo "$name: error: $((task_count - ended)) of the step's tasks did not start, or lost their node." >&2
  [ "$worst" -ne 0 ] || worst=1
fi
# Slurm kills the tasks of a terminated srun outright. Here they have time to end, but the code is the same.
[ "$was_terminated/$worst" != 1/399 ] || worst=137
echo $((worst % 256)) >"$step/status"
# The timers and the reader of the input are still there.
trap '' TERM
kill -TERM 0
