# The namespaces and cgroups that hold the cluster. When the sandbox's first process ends, the kernel ends every
# daemon, shim and pod inside, and drops their mounts, interfaces and firewall rules.

CGROUP=ticketpod-$(fingerprint <<<"$CLUSTER_HOME")
WITHOUT_PROXY=(--unset={http,https,all}_proxy --unset={HTTP,HTTPS,ALL}_PROXY)

# in_network CMD...: keeps the host's files, and leaves out any proxy, which is out of reach there.
in_network() {
  nsenter --target "$(pid_of sandbox)" --net env "${WITHOUT_PROXY[@]}" "$@"
}

# A killed sandbox leaves its namespaces at once, but lingers until everything in it has ended.
sandbox_is_up() {
  local pid
  pid=$(pid_of sandbox) && [[ -e /proc/$pid/ns/net ]]
}

require_cluster() {
  [[ -e $STATE/exec.env ]] && sandbox_is_up && return
  die "the cluster is not running. Start it with: scripts/cluster up"
}

start_sandbox() {
  say "Creating the cluster's namespaces"
  mkdir -p "$STATE"/{pids,logs,sockets} "$STATE"/node/{run,var/lib,var/log,sysctl}
  create_cgroups
  # It gets its real name last, so that `up` never builds on one that was half set up.
  start_forking new-sandbox unshare --net --mount --pid --uts --fork --mount-proc --propagation slave \
    sh -c "touch $STATE/node/started && exec catatonit -P"
  await new-sandbox test -e "$STATE/node/started"
  nsenter --target "$(pid_of new-sandbox)" --net --mount --pid --uts \
    bash -euc "$(declare -p STATE HOST_IP SERVICE_RANGE NODE_NAME; declare -f prepare_mounts prepare_network)
      prepare_mounts; prepare_network"
  mv "$STATE"/pids/{new-sandbox,sandbox}
  mv "$STATE"/logs/{new-sandbox,sandbox}.log
}

prepare_mounts() {
  local folder setting
  # containerd, the kubelet and the CNI plugins have paths under these built in.
  for folder in /run /var/lib /var/log; do
    mount --no-mtab --bind "$STATE/node$folder" "$folder"
  done
  # The kubelet would set these for the whole host, among them a reboot on any kernel oops. It finds them set already.
  for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    [[ -e /proc/sys/${setting%=*} ]] || continue
    echo "${setting#*=}" >"$STATE/node/sysctl/${setting//[\/=]/-}"
    mount --no-mtab --bind "$STATE/node/sysctl/${setting//[\/=]/-}" "/proc/sys/${setting%=*}"
  done
  mount --no-mtab --make-rshared /
}

# There is no default route, and no interface leads out.
prepare_network() {
  echo "$NODE_NAME" >/proc/sys/kernel/hostname
  ip link set lo up
  # Without an address of its own, a bridge changes it as pods come and go.
  ip link add cni0 address 02:00:0a:f4:00:01 type bridge
  ip address add "$HOST_IP/24" dev cni0
  ip link set cni0 up
  ip route add "$SERVICE_RANGE" dev cni0
  echo 1 >/proc/sys/net/ipv4/ip_forward
  if [[ ! -e /proc/sys/net/bridge ]]; then
    echo "scripts/cluster: Services need a kernel module. Run: sudo modprobe br_netfilter" >&2
    exit 1
  fi
  echo 1 >/proc/sys/net/bridge/bridge-nf-call-iptables
}

# Prints where each cgroup hierarchy is mounted: one place with v2, several with v1.
cgroup_hierarchies() {
  findmnt --list --noheadings --types cgroup,cgroup2 --output TARGET | grep '^/sys/fs/cgroup'
}

# Pods get a subtree of their own, apart from those of any other kubelet on the host.
create_cgroups() {
  local hierarchy file
  for hierarchy in $(cgroup_hierarchies); do
    mkdir -p "$hierarchy/$CGROUP"
    for file in cpuset.cpus cpuset.mems; do
      [[ ! -e $hierarchy/$file ]] || cat "$hierarchy/$file" >"$hierarchy/$CGROUP/$file"
    done
  done
}

remove_cgroups() {
  local hierarchy deadline=$((SECONDS + 30))
  for hierarchy in $(cgroup_hierarchies); do
    # A cgroup stays busy for a moment after its last process has gone.
    while [[ -d $hierarchy/$CGROUP ]] && ! find "$hierarchy/$CGROUP" -depth -type d -delete 2>/dev/null; do
      ((SECONDS < deadline)) || die "$hierarchy/$CGROUP is still in use"
      sleep 0.2
    done
  done
}
