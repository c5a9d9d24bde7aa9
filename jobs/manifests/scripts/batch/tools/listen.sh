# shellcheck shell=busybox disable=SC2154,SC2086
# Takes connections from the job's other nodes. Some builds of nc complain when they are stopped.
exec $busybox nc -ll -p "$port" -e "$folder/agent" 2>/dev/null
