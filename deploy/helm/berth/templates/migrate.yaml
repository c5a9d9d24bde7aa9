{{ include "berth.hook" (dict
  "root" .
  "component" "migrate"
  "command" "berth-admin migrate --no-input"
  "when" "pre"
  "alone" true
) }}
