# shellcheck shell=sh
# `berth-admin doctor` runs this in the helper image, which must have all that Berth's scripts use.
busybox=$(which busybox) || { echo "It has no busybox."; exit 1; }
if "$busybox" grep -q '\.so' /proc/self/maps; then
  echo "Its BusyBox is not linked statically."
  exit 1
fi
for applet in ash awk cat chmod chown chroot cp date dd env expr find getopt grep head httpd ls md5sum mkdir mkfifo mv nc \
  nsenter printf rm setsid sh sha256sum sleep stat tar tee test timeout tr true usleep wc wget xargs; do
  "$busybox" --list | "$busybox" grep -qx "$applet" || { echo "Its BusyBox lacks $applet."; exit 1; }
done
"$busybox" dd if=/dev/null iflag=count_bytes,fullblock status=none || { echo "Its BusyBox is older than 1.35."; exit 1; }
