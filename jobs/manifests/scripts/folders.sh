# shellcheck shell=sh disable=SC2016
# This runs as root in the helper image. It makes folders that the job's user id can write to. It never fails the job.
# Each argument is a volume's mount point, a colon, and a path in it. The user gets every folder on that path but
# the shared one, which is named in BERTH_SHARED_FOLDER.

# The same steps run first as the user, which is all that root-squashed NFS allows, and then if need be as root.
# They work from inside each folder, so nobody can swap it for a link between a check and a change.
steps='
  owner=$1 volume=${2%%:*} rest=${2#*:}/ depth=0
  cd -P "$volume" || exit
  while [ -n "$rest" ]; do
    name=${rest%%/*} rest=${rest#*/} parent=$PWD depth=$((depth + 1))
    # A folder is as open as the volume, as if the kubelet had made it. Only a job's folder is not.
    mode=0$(stat -c %a "$volume")
    [ -n "$rest" ] || [ "$depth" -eq 1 ] || mode=0755
    # mkdir -m is avoided, since its second step would follow a link.
    umask "$(printf %o $((0777 & ~mode)))"
    mkdir "./$name" || mode=0
    [ ! -L "./$name" ] && cd -P "./$name" && [ "$PWD" = "$parent/$name" ] || exit
    [ $((mode & 01000)) -eq 0 ] || chmod +t .
    [ "$depth $name" != "1 $BERTH_SHARED_FOLDER" ] || [ -z "$rest" ] || continue
    if [ -n "$owner" ] && [ "$(stat -c %u .)" = 0 ] && content=$(ls -A) && [ -z "$content" ]; then
      if [ -g . ]; then chown "${owner%:*}" .; else chown "$owner" .; fi
    fi
  done
  [ -w . ]
'

# If the job names no ids, a container of its image has left a file that shows them.
uid=${BERTH_UID:-$(stat -c %u "$BERTH_ID_FILE")}
gid=${BERTH_GID:-$(stat -c %g "$BERTH_ID_FILE" 2>/dev/null || echo 0)}
[ "${uid:-0}" -ne 0 ] || exit 0
for folder; do
  nsenter -S "$uid" -G "$gid" sh -c "$steps" berth "" "$folder" || sh -c "$steps" berth "$uid:$gid" "$folder"
done 2>/dev/null
exit 0
