# Works out what differs between the pods of the StatefulSet, and becomes the broker.
set -eu
number="${POD_NAME##*-}"
export WEIR_NODE_ID="$number"

if [ -z "${WEIR_ZONE:-}" ] && [ -n "${ZONE_LABEL:-}" ]; then
  WEIR_ZONE="$(node "$(dirname "$0")/zone.mjs")"
  export WEIR_ZONE
fi

if [ -n "${EXTERNAL_PORT:-}" ]; then
  host="$(printf %s "$EXTERNAL_HOST" | sed "s/{n}/$number/g")"
  case "$host" in *:*) host="[$host]" ;; esac
  port=$((EXTERNAL_PORT + number * EXTERNAL_PORT_STEP))
  export WEIR_KAFKA_LISTENERS="external=$EXTERNAL_LISTENER?advertise=$host:$port"
fi

exec weir serve
