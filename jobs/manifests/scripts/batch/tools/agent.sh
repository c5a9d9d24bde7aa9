# shellcheck shell=busybox disable=SC2154,SC2086
# nc runs this for each connection to the node. Only the pods of this attempt have the key that the token is made from.
read -r -t 10 -n 100 given && [ "$given" = "$token" ] || exit 1
echo accepted
exec $busybox env -i BERTH_IS_TOOL=1 "$folder/serve"
