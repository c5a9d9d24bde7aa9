# shellcheck shell=busybox disable=SC2154,SC2086
# Waits until the agent of every other node answers.
deadline=$(($($busybox date +%s) + 300))
for node in ${job_nodes#* }; do
  until [ "$(ask "$node" 'echo ready' 2>/dev/null)" = ready ]; do
    [ "$($busybox date +%s)" -lt "$deadline" ] || exit 1
  done
done
