# shellcheck shell=busybox disable=SC2154,SC2086,SC2016
# Every tool begins with this. The tools run under the helper image's BusyBox, so they need nothing of the job's image.
# ../run.sh puts the job's facts before it, and caller_changes: the variables that the caller has changed.
set -f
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

# Replaces this process with a command. It gets the variables that the node began with, and then the words in $1.
# $session may be a command that starts it in a session of its own.
exec_with() {
  local variables="$($busybox tr '\n' ' ' <"$folder/variables") $1"
  shift
  eval "exec $session $busybox env -i $variables $folder/task \"\$@\""
}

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

# Copies its input to its output, and adds it to a file in the output folder, which the path $1 names.
# The project's members can read that folder, so secrets are masked there as they are in the log.
keep_copy() {
  . "$folder/job"
  local copy=${1#"$output_folder"/}
  case /$copy in //* | */../*) copy=${copy##*/} ;; esac
  copy=$output_folder/$copy
  $busybox mkdir -p "${copy%/*}"
  if [ "${1:-/dev/null}" = /dev/null ] || ! true >>"$copy"; then
    $pass_on
  elif [ -s "$folder/secrets" ]; then
    LC_ALL=C $busybox awk -f "$folder/mask.awk" -- - "$folder/secrets" "$copy"
  else
    $busybox tee -a "$copy"
  fi
}

# Does the same for a step's file $1, and writes that file too, where the script expects it.
write_file() {
  . "$folder/job"
  local path=$1
  case $path in /*) ;; *) path=$PWD/$path ;; esac
  $busybox mkdir -p "${path%/*}/" 2>/dev/null
  case $path in
    "$output_folder"/*) keep_copy "$path" ;;
    *) $busybox tee -a "$path" | keep_copy "$1" ;;
  esac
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
    for resource in step_number task_count has_input has_labels open_mode kills_on_bad_exit wait_seconds limit_seconds \
      keeps_daemons; do
      eval "printf ' %s=%s' $resource \"\$$resource\""
    done
    printf '; set -- %s; directory=$1 output=$2 errors=$3 variables=$4 command=$5\n' \
      "$(quote "$directory" "$output" "$errors" "$variables" "$(quote "$@")")"
  } >"$step/settings"
  exec $busybox env -i BERTH_IS_TOOL=1 "$folder/step" "$step"
}
session='' plan='' step_number=0 task_count=1 has_input=1 has_labels='' open_mode='' kills_on_bad_exit='' wait_seconds=0
limit_seconds=0 keeps_daemons='' directory=$PWD output='' errors='' variables=$caller_changes
