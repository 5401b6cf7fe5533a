# containerd, the kubelet and kube-proxy.

CONTAINERD_SOCKET=$STATE/sockets/containerd
PAUSE_IMAGE=localhost/ticketpod-cluster/pause:1

start_node() {
  is_running containerd || start_containerd
  is_running kubelet || start_kubelet
  start_in_sandbox kube-proxy kube-proxy --kubeconfig "$ADMIN_KUBECONFIG" --hostname-override "$NODE_NAME" \
    --proxy-mode iptables --cluster-cidr "$POD_RANGE" --iptables-min-sync-period 0s --oom-score-adj 0 \
    --conntrack-max-per-core 0 --conntrack-tcp-timeout-established 0 --conntrack-tcp-timeout-close-wait 0
}

await_node() {
  await kubelet node_is_schedulable
  await kube-proxy in_network curl --fail --max-time 2 http://127.0.0.1:10256/healthz
  await kube-controller-manager kube get serviceaccount default
  await kube-scheduler is_running kube-scheduler
}

node_is_schedulable() {
  in_network curl --fail --max-time 2 http://127.0.0.1:10248/healthz &&
    [[ $(kube get node "$NODE_NAME" -o 'jsonpath={.status.conditions[?(@.type=="Ready")].status}{.spec.taints}') == True ]]
}

start_containerd() {
  configure_containerd
  [[ -e $STATE/node/containers-cleared ]] || clear_old_containers
  start_in_sandbox containerd containerd --config "$STATE/node/containerd.toml"
  await containerd store version
  has_image "$PAUSE_IMAGE" || add_file_to_image "" "$(file_layer "$TOOLS/debian/usr/bin/catatonit" pause)" "$PAUSE_IMAGE" \
    '{"Entrypoint": ["/pause", "-P"], "User": "65535"}'
}

# containerd's store is in the cache for the sake of its images, and so still lists the last cluster's containers.
# They are removed with CRI off, before it can take them for pods.
clear_old_containers() {
  if [[ -d $CACHE/containerd ]]; then
    sed 's/^disabled_plugins = \[/&"io.containerd.grpc.v1.cri", /' "$STATE/node/containerd.toml" >"$STATE/node/no-cri.toml"
    start_in_sandbox containerd containerd --config "$STATE/node/no-cri.toml" 2>/dev/null
    await containerd store version
    store containers list --quiet | xargs --no-run-if-empty ctr --address "$CONTAINERD_SOCKET" --namespace k8s.io containers delete
    stop_daemon containerd
    rm -rf "$CACHE/containerd/io.containerd.grpc.v1.cri"
  fi
  touch "$STATE/node/containers-cleared"
}

configure_containerd() {
  mkdir -p "$STATE/node/cni"
  cat >"$STATE/node/containerd.toml" <<TOML
version = 2
root = "$CACHE/containerd"
disabled_plugins = ["io.containerd.internal.v1.opt"]
grpc.address = "$CONTAINERD_SOCKET"

[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "$PAUSE_IMAGE"
restrict_oom_score_adj = true
disable_hugetlb_controller = true
disable_apparmor = true

[plugins."io.containerd.grpc.v1.cri".cni]
bin_dir = "$TOOLS/debian/usr/lib/cni"
conf_dir = "$STATE/node/cni"
TOML
  cat >"$STATE/node/cni/bridge.conflist" <<JSON
{
  "cniVersion": "1.0.0",
  "name": "ticketpod",
  "plugins": [{
    "type": "bridge", "bridge": "cni0", "isDefaultGateway": true, "hairpinMode": true,
    "ipam": {"type": "host-local", "ranges": [[{"subnet": "$POD_RANGE", "gateway": "$HOST_IP"}]]}
  }]
}
JSON
}

start_kubelet() {
  # Lets the API server fetch logs and open exec sessions.
  kube create clusterrolebinding kubelet-client --clusterrole system:kubelet-api-admin \
    --user kube-apiserver-kubelet-client --dry-run=client -o yaml | kube apply --server-side --filename - >/dev/null
  cat >"$STATE/node/kubelet.yaml" <<YAML
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix://$CONTAINERD_SOCKET
authentication: {x509: {clientCAFile: $PKI/ca.crt}}
cgroupDriver: cgroupfs
cgroupRoot: /$CGROUP
failCgroupV1: false
failSwapOn: false
oomScoreAdj: 0
maxPods: 200
clusterDNS: [$HOST_IP]
clusterDomain: cluster.local
resolvConf: ""
volumePluginDir: /var/lib/kubelet/volume-plugins
# No image could be pulled again, and the disk is the host's to manage.
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: 100Mi}
YAML
  start_in_sandbox kubelet kubelet --config "$STATE/node/kubelet.yaml" --kubeconfig "$ADMIN_KUBECONFIG" --node-ip "$HOST_IP"
}
