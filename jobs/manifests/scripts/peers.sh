# shellcheck shell=sh
# Waits until all pods of the job are up. It prints nothing, since the job's reasons say which pods are missing.
# Each pod serves its IP address over HTTP. Node 0 collects them by name, and the others fetch that list from node 0.
# Every pod adds the list to its /etc/hosts, so that no DNS server's cached "no such name" can fail the command, and so
# that what `hostname` prints in one pod resolves in the others.
# The list also has the time at which the last pod started, so that all pods have the same deadline.
_busybox=$BERTH_TOOLS/busybox
_served=$BERTH_TOOLS/served
"$_busybox" mkdir "$_served" ||
  fail "The BusyBox of Berth's helper image does not run in this image. An administrator must name a static one."
printf '%s %s\n' "$BERTH_POD_IP" "${_started:=0}" >"$_served/address"

serve() {
  "$_busybox" httpd -f -c /dev/null -p "$BERTH_PEER_PORT" -h "$_served" &
  _httpd=$!
}

stop_serving() {
  kill "$_httpd"
  wait "$_httpd" 2>/dev/null
}

# Prints file $2 of pod $1, giving up after $3 seconds.
fetch() {
  "$_busybox" timeout "$3" "$_busybox" wget -q -Y off -O - "http://$1:$BERTH_PEER_PORT/$2" 2>/dev/null
}

# Fetches into _reply. It tries often at first, and then less often to spare the DNS server.
await() {
  _tries=0
  until _reply=$(fetch "$1" "$2" 15); do
    inspect "$_httpd" || fail "Cannot listen on port $BERTH_PEER_PORT, where the job's workers wait for each other."
    _tries=$((_tries + 1))
    "$_busybox" usleep $((_tries < 100 ? 100000 : 1000000))
  done
}

# A pod stops serving its file $1 once it has node 0's answer. Until then node 0 must stay, however short its command is.
outlast_peers() {
  for _peer in ${_peers#* }; do
    _misses=0
    while [ "$_misses" -lt 3 ]; do
      if fetch "$_peer" "$1" 1 >/dev/null; then _misses=0 && "$_busybox" usleep 50000; else _misses=$((_misses + 1)); fi
    done
  done
}

serve
if [ "$BERTH_ROLE $BERTH_NODE_RANK" = "worker 0" ]; then
  _peers=$(printf %s "$BERTH_HOSTS,${BERTH_SERVER_HOSTS-}" | "$_busybox" tr , ' ')
  for _peer in $_peers; do
    await "$_peer" address
    printf '%s %s %s\n' "${_reply% *}" "$_peer" "${_peer%%.*}"
    [ "${_reply#* }" -le "$_started" ] || _started=${_reply#* }
  done >"$_served/draft"
  printf '# started %s\n' "$_started" >>"$_served/draft"
  "$_busybox" cat "$_served/draft" >>"$BERTH_TOOLS/hosts"
  "$_busybox" mv "$_served/draft" "$_served/hosts"
  outlast_peers address
  _leader_ip=$BERTH_POD_IP
else
  await "$BERTH_LEADER_ADDRESS" hosts
  printf '%s\n' "$_reply" >>"$BERTH_TOOLS/hosts"
  stop_serving
  _leader_ip=${_reply%% *} _started=${_reply##* }
fi
# The container's startup probe looks for this file.
: >"$BERTH_TOOLS/started"
