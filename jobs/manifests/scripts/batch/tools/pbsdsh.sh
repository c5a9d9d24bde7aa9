# shellcheck shell=busybox disable=SC2154,SC2086,SC2034,SC2016
# Starts a task for each line of the node file. It takes the options of PBS Pro and of Torque.
options=$($busybox getopt -n pbsdsh -o +c:n:h:osuvE -- "$@") || exit 1
eval "set -- $options"
copies='' index='' host='' is_unique='' in_turn='' has_input=''
while option=$1 && shift && [ "$option" != -- ]; do
  case $option in
    -c) copies=$1 && shift ;;
    -n) index=$1 && shift ;;
    -h) host=$1 && shift ;;
    -u) is_unique=1 ;;
    -s) in_turn=1 ;;
  esac
done
[ $# -gt 0 ] || refuse "No command given to execute."
[ -n "$runs_steps" ] || refuse "This script runs on each node already. For pbsdsh, have it run on the first node only."

tasks=$($busybox awk -v copies="$copies" -v only="$index" -v host="$host" -v is_unique="$is_unique" '
  !($1 in number) { number[$1] = nodes++ }
  (only == "" || NR - 1 == only + 0) && (host == "" || $1 == host "") && !((is_unique || host != "") && seen[$1]++) {
    node[count + 0] = $1; line[count++] = NR - 1
  }
  END {
    for (task = 0; count && task < (copies == "" ? count : copies + 0); task++) {
      name = node[task % count]
      variables = "PBS_NODENUM=" number[name] " PBS_VNODENUM=" line[task % count] " PBS_TASKNUM=" (task + 2)
      print name, task, number[name], variables
    }
  }' "$folder/nodes")
[ -n "$tasks" ] || refuse "The job has no such node."

if [ -z "$in_turn" ]; then
  plan=$tasks task_count=$(printf '%s\n' "$tasks" | $busybox wc -l)
  run_step "$@"
fi
worst=0
while read -r plan; do
  (run_step "$@")
  worst=$(($? > worst ? $? : worst))
done <<END
$tasks
END
exit $worst
