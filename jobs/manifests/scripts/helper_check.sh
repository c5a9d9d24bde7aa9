# shellcheck shell=sh
# `berth-admin doctor` runs this in the helper image, which must have all that tools.sh, folders.sh and peers.sh use.
busybox=$(which busybox) || { echo "It has no busybox."; exit 1; }
if "$busybox" grep -q '\.so' /proc/self/maps; then
  echo "Its BusyBox is not linked statically."
  exit 1
fi
for applet in cat chmod chown chroot cp httpd ls mkdir mv nsenter printf stat test timeout tr true usleep wget; do
  "$busybox" --list | "$busybox" grep -qx "$applet" || { echo "Its BusyBox lacks $applet."; exit 1; }
done
