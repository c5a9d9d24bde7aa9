# shellcheck shell=busybox disable=SC2154,SC2086
# nc runs this with a connection to an agent as its input and output. `send` gives it its own as descriptors 7 and 8,
# since some builds of nc take 3 and 4 for themselves.
# It fails only if it has sent nothing, so that `send` can try again.
printf '%s\n' "$token"
read -r -t 30 reply && [ "$reply" = accepted ] || exit 1
$pass_on <&7
[ "$1" = no-reply ] || $pass_on >&8 2>/dev/null
exit 0
