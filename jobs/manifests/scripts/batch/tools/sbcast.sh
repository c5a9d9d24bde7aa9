# shellcheck shell=busybox disable=SC2154,SC2086
# Copies a file to every node of the job.
options=$($busybox getopt -n sbcast -o fpvC::t: -l force,preserve,verbose,compress::,timeout: -- "$@") || exit 1
eval "set -- ${options#* -- }"
[ $# -eq 2 ] && [ -f "$1" ] || refuse "Write sbcast FILE DESTINATION."
case $2 in /*) target=$2 ;; *) target=$PWD/$2 ;; esac
request="receive $($busybox stat -Lc '%a %s' "$1") $(quote "$target")"
[ -n "$runs_steps" ] || job_nodes=$this_node
for node in $job_nodes; do
  reply=$({ printf '%s\n' "$request" && $busybox cat "$1"; } | send "$node")
  [ "$reply" = received ] || refuse "Cannot write $target on $node."
done
