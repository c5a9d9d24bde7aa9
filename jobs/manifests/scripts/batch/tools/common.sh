# shellcheck shell=busybox disable=SC2154,SC2086,SC2016
# Every tool begins with this. The tools run under the helper image's BusyBox, so they need nothing of the job's image.
# ../run.sh puts the job's facts before it, and caller_changes: the variables that the caller has changed.
set -f
[ -e /proc/$$/fd/0 ] || exec </dev/null # MPICH calls srun with its input closed.
_nl=$'\n'
caller_changes=${caller_changes//"$_nl"/ }

# This takes the place of cat for streams. BusyBox's cat uses sendfile, which holds back what comes from a socket.
pass_on="$busybox dd bs=65536 status=none"

say() { printf '%s: %s\n' "${0##*/}" "$*" >&2; }

refuse() {
  say "error: $*"
  exit 1
}

# Prints its arguments as shell words, on one line.
quote() { $busybox awk -f "$folder/quote.awk" -f "$folder/words.awk" -- - "$@"; }

# Prints the host names of a list such as a,n[01-03], one on each line.
expand_hosts() { $busybox awk -f "$folder/hosts.awk" -- - "$1"; }

# Replaces this process with a task. The arguments are its variables beside those that the node began with, then
# $folder/task and the command. $session may be a command that starts it in a session of its own.
exec_with() { eval "exec $session $busybox env -i $($busybox tr '\n' ' ' <"$folder/variables") \"\$@\""; }

# Runs the command in its arguments with the caller's variables, some of which a tool's own may have replaced.
exec_for_caller() { eval "exec_with $caller_changes $folder/task \"\$@\""; }

# Copies its input to the container's log, or if that cannot be opened to its output.
to_log() { if true 2>/dev/null >>"/proc/$main_pid/fd/1"; then $pass_on >>"/proc/$main_pid/fd/1"; else $pass_on; fi; }

# Sends its input to the agent of the node $1, which runs the first line as a command and gives it the rest.
# It prints the command's output, unless $2 is `no-reply`. Only then does the command see the end of its input.
send() {
  [ "$1" != "$this_node" ] || { "$folder/serve"; return; }
  local try
  for try in 1 2 3; do
    $busybox nc -w 20 "$1" "$port" -e "$folder/client" "${2-}" 7<&0 8>&1 && return
    $busybox usleep "${try}00000"
  done
  return 1
}

# Runs the command $2 on the node $1.
ask() { printf '%s\n' "$2" | send "$1"; }

# Makes the named pipe $1 unless another process has, and prints its path.
make_pipe() {
  [ -d "${1%/*}" ] || $busybox mkdir -p "${1%/*}"
  $busybox mkfifo "$1" 2>/dev/null
  echo "$1"
}

# Copies its input a whole line at a time, each after $1, so that the lines of several writers do not mix.
by_lines() { LC_ALL=C $busybox awk -v label="${1-}" '{ print label $0; fflush() }'; }

# Prints the file name that the pattern $1 gives. $2 to $4 are the step, the task, and the node's number in the step.
expand_name() {
  . "$folder/job"
  $busybox awk -f "$folder/file_name.awk" -- - "$1" "j=$job_id" "A=${array_id:-$job_id}" "a=${array_index:-4294967294}" \
    "x=$job_name" "u=$job_user" "N=$this_node" "s=$2" "t=$3" "n=$4"
}

# Copies its input to its output, and adds it to the file $1 in the output folder, unless that is the file $2.
# The project's members can read that folder, so secrets are masked there as they are in the log.
keep_copy() {
  . "$folder/job"
  local copy=$output_folder/$1
  $busybox mkdir -p "${copy%/*}"
  if [ -z "$1" ] || [ "$copy" -ef "${2-}" ] || ! true >>"$copy"; then
    $pass_on
  elif [ -s "$folder/secrets" ]; then
    LC_ALL=C $busybox awk -f "$folder/mask.awk" -- - "$folder/secrets" "$copy"
  else
    $busybox tee -a "$copy"
  fi
}

# Adds its input to a step's file $1, where the script expects it. The log and the output folder get a copy.
write_file() {
  . "$folder/job"
  local path=$1 copy=${1#"$output_folder"/}
  case $path in /*) ;; *) path=$PWD/$path ;; esac
  case $path in "$output_folder"/*) copy=${path#"$output_folder"/} ;; esac
  $busybox mkdir -p "${path%/*}/" 2>/dev/null
  true 2>/dev/null >>"$path"
  $busybox tee -a "$path" | keep_copy "${copy//..\//}" "$path"
}

empty_file() { [ "$open_mode" = append ] || [ ! -f "$1" ] || true 2>/dev/null >"$1"; }

# Returns whether each node writes the files of the pattern $1 for its own tasks.
is_per_task() { case ${1//%%/} in *%[tnN]* | *%[0-9][tnN]* | *%[0-9][0-9][tnN]*) ;; *) false ;; esac; }

# Replaces this process with a step that runs the command in its arguments. $plan has a line for each task: its node,
# its number, the node's number in the step, and its own variables.
# Of the settings, the caller has changed those that differ from the defaults below.
run_step() {
  local step pid limits='' resource
  read -r pid _ </proc/self/stat
  step=$folder/steps/$this_node.$pid
  for resource in c l n s; do limits="$limits ulimit -S -$resource $(ulimit -S -$resource);"; done
  . "$folder/job"
  [ "$directory" != "$start_folder" ] || directory=''
  $busybox mkdir -p "$step"
  printf '%s\n' "$plan" >"$step/plan"
  [ ! /proc/self/fd/0 -ef /dev/null ] || has_input=''
  {
    printf 'id=%s name=%s limits=%s; umask %s;' "${step##*/}" "${0##*/}" "'$limits'" "$(umask)"
    for resource in step_number task_count has_input input_task has_labels open_mode kills_on_bad_exit wait_seconds \
      limit_seconds keeps_daemons; do
      eval "printf ' %s=%s' $resource \"\$$resource\""
    done
    printf '; set -- %s; directory=$1 output=$2 errors=$3; ' "$(quote "$directory" "$output" "$errors")"
    printf 'start_task() { exec_with %s "$@" %s %s; }\n' "$variables" "$folder/task" "$(quote "$@")"
  } >"$step/settings"
  exec $busybox env -i BERTH_IS_TOOL=1 "$folder/step" "$step"
}
session='' plan='' step_number=0 task_count=1 has_input=1 input_task='' has_labels='' open_mode=''
kills_on_bad_exit='' wait_seconds=0 limit_seconds=0 keeps_daemons=''
directory=$PWD output='' errors='' variables=$caller_changes
