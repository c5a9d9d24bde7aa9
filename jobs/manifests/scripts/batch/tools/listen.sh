# shellcheck shell=busybox disable=SC2154,SC2086
# Takes connections from the job's other nodes. Some builds of nc complain when they are stopped, so its errors are shown
# only if it ends before this shell does.
$busybox nc -ll -p "$port" -e "$folder/agent" 2>"$folder/listen.errors"
refuse "Cannot take tasks on port $port: $($busybox cat "$folder/listen.errors")"
