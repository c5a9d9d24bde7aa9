# shellcheck shell=busybox disable=SC2154,SC2086,SC2034
# Runs a command on a node of the job, for mpirun, pdsh and scripts' own loops. Any other host is left to the image's ssh.
original=$(quote "$@") host='' detaches=''
while [ $# -gt 0 ]; do
  case $1 in
    -[BbcDEeFIiJLlmOoPpQRSWw]) shift ;;
    -[BbcDEeFIiJLlmOoPpQRSWw]*) ;;
    -*f*) detaches=1 has_input='' ;;
    -*n*) has_input='' ;;
    -*) ;;
    *) [ -z "$host" ] || break && host=${1#*@} ;;
  esac
  shift
done

# /etc/hosts has a line with the address and the names of each node.
node=$($busybox awk -v host="$host" -v nodes=" $job_nodes " '{
  for (i = 1; i <= NF; i++) if ($i == host "" || index(host, $i ".") == 1)
    for (j = 1; j <= NF; j++) if (index(nodes, " " $j " ")) { print $j; exit }
}' /etc/hosts)
case " $job_nodes " in *" $host "*) node=$host ;; esac
case $host in localhost | 127.0.0.1) node=$this_node ;; esac

if [ -z "$node" ]; then
  IFS=:
  for each in $PATH; do
    [ "$each" != "$folder/bin" ] && [ -x "$each/ssh" ] || continue
    unset IFS
    eval "exec_for_caller \"\$each/ssh\" $original"
  done
  say "$host is not one of the job's nodes, and the image has no ssh for other hosts."
  exit 255
fi
plan="$node 0 0" keeps_daemons=1
if [ $# -gt 0 ]; then set -- -c "$*"; fi
if [ -n "$detaches" ]; then (run_step "$shell" "$@") & else run_step "$shell" "$@"; fi
