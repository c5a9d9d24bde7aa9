# shellcheck shell=busybox disable=SC2154,SC2086,SC2034
# Reads srun's options, waits until the job's running steps leave room, and runs the step.
flags=contiguous,disable-status,exact,immediate::,exclusive::,interactive,kill-on-bad-exit::,label,no-kill::,overcommit
flags=$flags,overlap,oversubscribe,preserve-env,propagate::,pty,quiet,quit-on-interrupt,resv-ports::,unbuffered,verbose
flags=$flags,whole,spread-job,use-min-nodes,multi-prog,compress::,nice::,x11::,bcast::,version,help
flags=$flags,container-entrypoint,container-mount-home,container-readonly,container-remap-root,container-writable
flags=$flags,no-container-entrypoint,no-container-mount-home,no-container-remap-root
for name in account accel-bind acctg-freq chdir comment constraint container container-env container-image \
  container-mounts container-name container-save container-workdir cores-per-socket cpu-bind cpu_bind cpu-freq \
  cpus-per-gpu cpus-per-task distribution environment error exclude export gpu-bind gpu-freq gpus gpus-per-node \
  gpus-per-task gres gres-flags hint input job-name jobid mail-type mail-user mem mem-bind mem_bind mem-per-cpu \
  mem-per-gpu mpi network nodelist nodes ntasks ntasks-per-core ntasks-per-gpu ntasks-per-node ntasks-per-socket \
  open-mode output partition profile qos relative reservation signal slurmd-debug sockets-per-node switches tasks \
  tasks-per-node threads-per-core time tmp wait core-spec extra-node-info mincpus tres-bind tres-per-task \
  prolog epilog task-prolog task-epilog; do
  flags=$flags,$name:
done
letters=A:B:S:c:C:D:e:EG:hi:I::J:k::K::lm:n:N:o:Op:q:Qr:st:uvVw:W:x:X
options=$($busybox getopt -n srun -o +$letters -l "$flags" -- "$@") || exit 255
eval "set -- $options"

# Sets the variable $1 to the option's value, which must be a number of at least $2.
count() {
  case $value in
    '' | *[!0-9]* | ??????????*) ;;
    *) [ "$value" -lt "$2" ] || { eval "$1=$($busybox expr "$value" + 0)" && return; } ;;
  esac
  refuse "$option takes a whole number of at least $2, not \"$value\"."
}

# A step's own count of GPUs replaces the job's.
count_cards() {
  value=${value##*:} cards_per_task=''
  case $value in [a-zA-Z]*) value=1 ;; esac
  count "$1" 0
}

read_tres() {
  local each
  for each in ${value//,/ }; do
    value=${each##*[:=]}
    case $each in cpu*) count cpus_per_task 1 ;; *gpu*) count own_cards_per_task 0 ;; esac
  done
}

read_time() {
  case $value in
    UNLIMITED | INFINITE) value=0 ;;
    '' | *[!0-9:-]*) refuse "$option takes a time such as 90 or 1:30:00." ;;
  esac
  limit_seconds=$($busybox awk -v text="$value" 'BEGIN {
    has_days = text ~ /-/; parts = split(text, n, /[-:]/)
    if (has_days) print n[1] * 86400 + n[2] * 3600 + n[3] * 60 + n[4]
    else print parts == 3 ? n[1] * 3600 + n[2] * 60 + n[3] : n[1] * 60 + n[2]
  }')
}

least_nodes='' most_nodes='' task_count='' tasks_per_node='' tasks_per_card='' wanted='' excluded='' relative=0
cards_per_node='' card_count='' own_cards_per_task='' exports=${SLURM_EXPORT_ENV:-ALL} input=all
cpus_per_task=${SRUN_CPUS_PER_TASK-} cards_per_task=${SLURM_GPUS_PER_TASK-} binding=${SLURM_GPU_BIND-}
distribution=${SLURM_DISTRIBUTION-} overlaps=${SLURM_OVERLAP-} has_labels=${SLURM_LABELIO:+1}
kills_on_bad_exit=${SLURM_KILL_BAD_EXIT-}
cards_per_task=${cards_per_task##*:}
while option=$1 value=${2-} && shift && [ "$option" != -- ]; do
  # getopt gives every option that may have a value an argument.
  case $option in
    --*) case ,$flags, in *,"${option#--}",*) ;; *) shift ;; esac ;;
    -[EhlOQsuvVX]) ;;
    *) shift ;;
  esac
  case $option in
    -N | --nodes) range=$value value=${range%-*} && count least_nodes 1 && value=${range#*-} && count most_nodes 1 ;;
    -n | --ntasks | --tasks) count task_count 1 ;;
    --ntasks-per-node | --tasks-per-node) count tasks_per_node 1 ;;
    --ntasks-per-gpu) count tasks_per_card 1 ;;
    -c | --cpus-per-task) count cpus_per_task 1 ;;
    -w | --nodelist) case $value in */*) value=$($busybox cat "$value") ;; esac && wanted=$(expand_hosts "$value") ;;
    -x | --exclude) excluded=$(expand_hosts "$value") ;;
    -r | --relative) count relative 0 ;;
    -m | --distribution) distribution=$value ;;
    --gres)
      case ,$value in
        ,none) value=0 && count_cards cards_per_node ;;
        *[,/:][gn]pu* | *,dcu*) value=${value#*[gnd][pc]u} && value=gpu${value%%,*} && count_cards cards_per_node ;;
      esac
      ;;
    --gpus-per-node) count_cards cards_per_node ;;
    -G | --gpus) count_cards card_count ;;
    --gpus-per-task) value=${value##*:} && count own_cards_per_task 0 ;;
    --tres-per-task) read_tres ;;
    --gpu-bind | --tres-bind) binding=${value#gres/gpu:} && binding=${binding#verbose,} ;;
    --*prolog | --*epilog) say "$option is ignored." ;;
    --overlap) overlaps=1 ;;
    -l | --label) has_labels=1 ;;
    -o | --output) output=$value ;;
    -e | --error) errors=$value ;;
    -i | --input) input=$value ;;
    --open-mode) case $value in a*) open_mode=append ;; esac ;;
    -D | --chdir) case $value in /*) directory=$value ;; *) directory=$PWD/$value ;; esac ;;
    --export) exports=$value ;;
    -K | --kill-on-bad-exit) kills_on_bad_exit=${value:-1} ;;
    -W | --wait) count wait_seconds 0 ;;
    -t | --time) read_time ;;
    --container | --container-image | --environment) say "$option is ignored: the tasks run in the job's own image." ;;
    --mpi) [ "$value" = none ] || say "--mpi is ignored. Start a program that calls MPI_Init with mpirun." ;;
    --multi-prog) refuse "--multi-prog is not supported. Choose the program in a script, by \$SLURM_PROCID." ;;
    -V | --version) echo "slurm 22.05.0" && exit ;;
    -h | --help) echo "Usage: srun [OPTION...] COMMAND. Berth's manual lists the options." && exit ;;
  esac
done
[ $# -gt 0 ] || refuse "No command given to execute."
for word; do [ "$word" != : ] || refuse "A step runs one program. Start each part with an srun of its own."; done
[ -z "$own_cards_per_task" ] || cards_per_task=$own_cards_per_task
case $kills_on_bad_exit in '' | 0) kills_on_bad_exit='' ;; *) kills_on_bad_exit=1 ;; esac
case $errors in "$output") errors='' ;; esac
. "$folder/job"

if [ -z "$runs_steps" ]; then
  all=$(set -- $job_nodes && echo $#)
  asked="${most_nodes:-$all} ${task_count:-$all} ${tasks_per_node:-1} $relative $wanted$excluded"
  if [ "$asked" != "$all $all 1 0 " ]; then
    say "This script runs on each node, where srun starts one task. For other counts, have it run on the first node only."
    exit 2
  fi
  cd "$directory" && exec_for_caller "$@"
  exit
fi

# Where ALL is given, the caller's own value of a variable wins, as in Slurm. Otherwise the task gets only Slurm's
# variables and those that are named, beside the image's and the job's.
if [ "$exports" != ALL ]; then
  variables=$(eval "set -- $caller_changes" &&
    EXPORTS=$exports $busybox awk -f "$folder/quote.awk" -f "$folder/exports.awk" -- - "$@")
fi
case $input in
  all) ;;
  none) has_input='' ;;
  [0-9] | [1-9][0-9] | [1-9][0-9][0-9]) input_task=$input ;;
  *) [ -r "$input" ] || refuse "Cannot read $input." && exec <"$input" ;;
esac
if [ -n "$tasks_per_card" ]; then
  binding=${binding:-single:$tasks_per_card}
  [ -n "$task_count" ] || [ -z "$card_count" ] || task_count=$((card_count * tasks_per_card))
  [ -n "$task_count" ] || tasks_per_node=$((${cards_per_node:-$node_cards} * tasks_per_card))
fi
[ "${cards_per_task:-0}" = 0 ] || binding=${binding:-per_task:$cards_per_task}
case $distribution in
  cyclic*) is_cyclic=1 ;;
  arbitrary* | plane*) refuse "The distribution is block or cyclic." ;;
  *) is_cyclic=0 ;;
esac

try_lock() {
  local status holder
  set -C
  echo $$ 2>/dev/null >"$folder/lock"
  status=$?
  set +C
  if [ $status -ne 0 ] && { read -r holder <"$folder/lock"; } 2>/dev/null && [ ! -e "/proc/$holder" ]; then
    $busybox rm -f "$folder/lock"
  fi
  return $status
}

list_held() {
  set +f
  held=$(echo "$folder"/held/*)
  set -f
}

# Sets plan and the step's number, and holds its CPUs and cards. It fails while other steps hold them.
# The caller has taken the lock, which this gives back.
try_layout() {
  local status settings='' name
  for name in least_nodes most_nodes task_count tasks_per_node relative cpus_per_task cards_per_node card_count \
    cards_per_task is_cyclic node_cpus node_cards has_gpus; do
    eval "settings=\"\$settings -v $name=\$$name\""
  done
  list_held
  plan=$($busybox awk $settings -v overlaps="${overlaps#0}" -v binding="$binding" -v job_nodes="$job_nodes" \
    -v wanted="${wanted//"$_nl"/ }" -v excluded="${excluded//"$_nl"/ }" -v job_tasks="${SLURM_NTASKS-}" \
    -v usual_nodes="${SLURM_JOB_NUM_NODES-}" \
    -v job_cpus_per_task="${SLURM_CPUS_PER_TASK:-1}" -f "$folder/layout.awk" $held)
  status=$?
  if [ $status -eq 0 ]; then
    printf '%s\n' "${plan%%"$_nl"*}" >"$folder/held/$$"
    { read -r step_number <"$folder/next_step"; } 2>/dev/null
    echo $((step_number + 1)) >"$folder/next_step"
  fi
  $busybox rm "$folder/lock"
  [ $status -eq 0 ] || [ $status -eq 3 ] || refuse "$plan"
  return $status
}

# A waiting step tries again when another has ended, and now and then in case one was killed.
waits=0
until try_lock; do $busybox usleep 20000; done
until try_layout; do
  [ $waits -gt 0 ] || say "The step waits until other steps of the job leave room. --overlap would run it beside them."
  seen=$held
  until
    $busybox usleep $(((waits += 1) < 50 ? 100000 : 1000000))
    list_held
    { [ "$held" != "$seen" ] || [ $((waits % 20)) -eq 0 ]; } && try_lock
  do :; done
done
plan=${plan#*"$_nl"}
summary=${plan%%"$_nl"*} plan=${plan#*"$_nl"}
task_count=${summary%% *}
variables="$variables ${summary#* } SLURM_STEP_ID=$step_number SLURM_STEPID=$step_number"
variables="$variables SLURM_LAUNCH_NODE_IPADDR=$node_address SLURM_SRUN_COMM_HOST=$node_address"
run_step "$@"
