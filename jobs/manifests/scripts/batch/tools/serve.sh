# shellcheck shell=busybox disable=SC2154,SC2086,SC2016
# Runs the first line of its input, which calls one of these functions. They are a node's part of a step.

# `step` reads the tasks' output and errors with `take`, and passes on its own input with `give`.
take() { exec $pass_on <"$(make_pipe "$folder/steps/$1.tasks/$2")"; }
give() { exec $pass_on >"$(make_pipe "$folder/steps/$1.tasks/input")" 2>/dev/null; }

# Each argument is a line of the step's plan, without the node. It prints `exit TASK CODE` as each task ends.
run_tasks() {
  local here=$folder/steps/$id.tasks line pids='' inputs='' pid
  exec 6>&1 4>"$(make_pipe "$here/output")" 5>"$(make_pipe "$here/errors")" 3</dev/null
  [ -z "$has_input" ] || exec 3<"$(make_pipe "$here/input")"
  eval "$limits" 2>/dev/null
  . "$folder/job"
  # The nodes share only volumes, so a folder that the script has made may be missing here.
  directory=${directory:-$start_folder}
  $busybox mkdir -p "$directory" 2>/dev/null
  cd "$directory" 2>/dev/null || { echo "$name: error: $this_node has no folder $directory." >&5 && exit 1; }
  is_input_shared=$has_input
  [ $# -gt 1 ] || [ -n "$input_task" ] || is_input_shared=''
  for line; do truncate_files $line; done
  for line; do
    if [ -n "$is_input_shared" ] && [ "${input_task:-${line%% *}}" = "${line%% *}" ]; then
      inputs="$inputs $(make_pipe "$here/${line%% *}.input")"
    fi
    run_task $line 2>/dev/null &
    pids="$pids $!"
  done
  [ -z "$is_input_shared" ] || (trap '' PIPE && exec $busybox tee $inputs <&3 >/dev/null 2>&1 4>&- 5>&- 6>&-) &
  exec 3<&- 4>&- 5>&-
  for pid in $pids; do wait "$pid"; done
  [ -n "$keeps_daemons" ] || signal_tasks "$id" KILL
  $busybox rm -rf "$here"
}

# Several tasks may share a file, so it is emptied before any of them starts.
truncate_files() {
  local pattern
  for pattern in "$output" "$errors"; do
    ! is_per_task "$pattern" || empty_file "$(expand_name "$pattern" "$step_number" "$1" "$2")"
  done
}

# $1 is the task's number, $2 its node's number in the step, and its own variables follow.
run_task() {
  local task=$1 node_number=$2 label=''
  shift 2
  [ -z "$is_input_shared" ] || exec 3</dev/null
  [ ! -p "$here/$task.input" ] || exec 3<"$here/$task.input"
  [ -z "$has_labels" ] || { label=$((task_count - 1)) && label=$(printf "%${#label}s: " "$task"); }
  # The output of a step's only task is passed on byte for byte.
  if [ "$task_count" -gt 1 ] || [ -n "$label" ] || is_per_task "$output$errors"; then
    $busybox mkfifo "$here/$task.output" "$here/$task.errors"
    filter "$output" <"$here/$task.output" >&4 3<&- 4>&- 5>&- 6>&- &
    filter "$errors" <"$here/$task.errors" >&5 3<&- 4>&- 5>&- 6>&- &
    exec 4>"$here/$task.output" 5>"$here/$task.errors"
  fi
  [ -z "$output" ] || [ -n "$errors" ] || exec 5>&4
  (
    exec <&3 >&4 2>&5 3<&- 4>&- 5>&- 6>&-
    session="$busybox setsid"
    start_task "$@" "BERTH_STEP=$here"
  )
  echo "exit $task $?" >&6
}

# Labels a task's lines, and writes them to its own file if the pattern $1 names one.
filter() {
  is_per_task "$1" || { by_lines "$label"; return; }
  by_lines "$label" | write_file "$(expand_name "$1" "$step_number" "$task" "$node_number")"
}

# Sends the signal $2 to every process of the step $1: the tasks, those below them, and those that have lost their
# parent, which still have a task's session or the step's variable.
# Parents come first, so that none goes on to its next command.
# A task that is about to start finds the file `ended`.
signal_tasks() {
  local here=$folder/steps/$1.tasks roots pids
  case $2 in TERM | KILL) $busybox mkdir -p "$here" && : >"$here/ended" ;; esac
  set +f
  roots="$($busybox cat "$here/pids" 2>/dev/null) $($busybox grep -las "BERTH_STEP=$here" /proc/[0-9]*/environ)"
  pids=$($busybox cat /proc/[0-9]*/stat 2>/dev/null | ROOTS=$roots $busybox awk '
    { pid = $1; sub(/.*\) /, ""); parent[pid] = $2; session[pid] = $4 }
    END {
      count = split(ENVIRON["ROOTS"], roots, /[^0-9]+/)
      for (i = 1; i <= count; i++) is_root[roots[i]] = 1
      for (pid in parent) {
        depth = is_below = 0
        for (up = pid; up in parent && depth++ < 999; up = parent[up])
          if (up in is_root || session[up] in is_root) is_below = 1
        if (is_below) at_depth[depth] = at_depth[depth] " " pid
      }
      for (depth = 1; depth < 999; depth++) if (depth in at_depth) printf "%s", at_depth[depth]
    }')
  set -f
  [ -z "$pids" ] || kill -"$2" $pids 2>/dev/null
}

# Writes $2 bytes of its input to the file $3, with the mode $1.
receive() {
  $busybox mkdir -p "${3%/*}/"
  $busybox head -c "$2" >"$3.$this_node" && $busybox chmod "$1" "$3.$this_node" && $busybox mv "$3.$this_node" "$3" &&
    echo received
}

# Stops the node as the kubelet would, and leaves word for Berth to queue the job again.
requeue() {
  . "$folder/job"
  printf berth-requeue >"$termination_log"
  kill -TERM "$main_pid"
}

IFS= read -r request && eval "$request"
