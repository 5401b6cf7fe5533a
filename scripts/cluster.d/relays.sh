# The only ways across the edge of the cluster's network, each through a Unix socket: in from the host's loopback to
# Gitea and Traefik, and out to a proxy that permits a list of domains.

MODEL_DOMAIN=api.anthropic.com
LISTEN=fork,backlog=256

start_relays() {
  publish gitea CLUSTER_GITEA_PORT "$GITEA_PORT"
  publish ingress CLUSTER_INGRESS_PORT "$CLUSTER_INGRESS_PORT"
  start_outbound_proxy
  [[ -e $STATE/ports ]] || printf '%s\n' "CLUSTER_GITEA_PORT=$CLUSTER_GITEA_PORT" \
    "CLUSTER_INGRESS_PORT=$CLUSTER_INGRESS_PORT" "CLUSTER_PROXY_PORT=$CLUSTER_PROXY_PORT" >"$STATE/ports"
}

port_is_taken() {
  (: <"/dev/tcp/127.0.0.1/$1") 2>/dev/null
}

# require_free_port VARIABLE
require_free_port() {
  ! port_is_taken "${!1}" ||
    die "port ${!1} is taken on this host. Free it, or run \"scripts/cluster down\" and set $1 to another port."
}

# relay PLACE NAME FROM TO. A long half-close timeout lets an answer outlast its request.
relay() {
  is_running "$2" || "start_$1" "$2" socat -t 600 "$3" "$4" 2>/dev/null
}

# publish NAME HOST_PORT_VARIABLE PORT
publish() {
  local socket=$STATE/sockets/$1
  is_running "$1-relay-host" || require_free_port "$2"
  relay in_sandbox "$1-relay" "UNIX-LISTEN:$socket,unlink-early,$LISTEN" "TCP:127.0.0.1:$3,nodelay"
  relay on_host "$1-relay-host" "TCP-LISTEN:${!2},bind=127.0.0.1,reuseaddr,nodelay,$LISTEN" "UNIX-CONNECT:$socket"
}

start_outbound_proxy() {
  local socket=$STATE/sockets/proxy filter=$STATE/proxy.filter patterns
  patterns=$(allowed_host_patterns)
  if ! is_running tinyproxy || [[ $patterns != "$(<"$filter")" ]]; then
    stop_daemon tinyproxy
    require_free_port CLUSTER_PROXY_PORT
    echo "$patterns" >"$filter"
    cat >"$STATE/proxy.conf" <<CONF
User nobody
Group nogroup
Listen 127.0.0.1
Port $CLUSTER_PROXY_PORT
MaxClients 500
Timeout 900
LogLevel Notice
ConnectPort 443
Filter "$filter"
FilterDefaultDeny Yes
CONF
    start_on_host tinyproxy tinyproxy -d -c "$STATE/proxy.conf"
    await tinyproxy port_is_taken "$CLUSTER_PROXY_PORT"
  fi
  relay on_host proxy-relay-host "UNIX-LISTEN:$socket,unlink-early,$LISTEN" "TCP:127.0.0.1:$CLUSTER_PROXY_PORT,nodelay"
  relay in_sandbox proxy-relay "TCP-LISTEN:$PROXY_PORT,bind=$HOST_IP,reuseaddr,nodelay,$LISTEN" "UNIX-CONNECT:$socket"
}

# Prints a basic regular expression for each allowed domain. A leading dot takes in the subdomains.
allowed_host_patterns() {
  { yq '.egress.allow[]' "$CHART/values.yaml" && echo "$MODEL_DOMAIN"; } |
    sed -e 's/\./\\./g' -e 's/^\\\./\\([a-z0-9-]*\\.\\)*/' -e 's/.*/^&$/'
}
