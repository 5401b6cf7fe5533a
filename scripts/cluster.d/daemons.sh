# Starts, finds and stops long-running processes. Each is recorded by pid, start time and boot, so that a pid which
# the kernel has since given to another process is never signalled.

# Prints what tells a live process from any other that had or will have its pid.
process_identity() {
  local stat fields
  { read -r stat <"/proc/$1/stat"; } 2>/dev/null || return 1
  read -ra fields <<<"${stat##*) }"
  [[ ${fields[0]} != Z ]] && echo "${fields[19]}@$(</proc/sys/kernel/random/boot_id)"
}

# Prints the daemon's pid, or fails if it is not running.
pid_of() {
  local pid identity
  { read -r pid identity <"$STATE/pids/$1"; } 2>/dev/null || return 1
  [[ -n $identity && $(process_identity "$pid" || true) == "$identity" ]] && echo "$pid"
}

is_running() {
  pid_of "$1" >/dev/null
}

record_pid() {
  echo "$2 $(process_identity "$2" || true)" >"$STATE/pids/$1"
}

# spawn NAME CMD...: runs CMD in the background with none of the caller's session, environment or descriptors.
# An inherited descriptor would hold the caller's locks and pipes for as long as the cluster runs.
spawn() {
  (
    for fd in /proc/"$BASHPID"/fd/*; do
      fd=${fd##*/}
      ((fd <= 2)) || exec {fd}>&-
    done
    cd /
    exec setsid env -i "PATH=$TOOLS/bin:/usr/sbin:/usr/bin:/sbin:/bin" "HOME=$STATE" "${@:2}"
  ) </dev/null >>"$STATE/logs/$1.log" 2>&1 &
  disown
}

# start_on_host NAME CMD...
start_on_host() {
  spawn "$@"
  record_pid "$1" $!
}

# start_forking NAME CMD...: for unshare and nsenter, which stay behind as the parent of the real process.
start_forking() {
  local parent child
  spawn "$@"
  parent=$!
  until child=$(pgrep --parent "$parent"); do
    process_identity "$parent" >/dev/null || die_with_log "$STATE/logs/$1.log" "$1 did not start"
    sleep 0.01
  done
  record_pid "$1" "$child"
}

# start_in_sandbox NAME CMD...: does nothing if NAME is running.
start_in_sandbox() {
  ! is_running "$1" || return 0
  say "Starting $1"
  start_forking "$1" nsenter --target "$(pid_of sandbox)" --net --mount --pid --uts "${@:2}"
}

# await NAME CHECK...: waits until CHECK succeeds, for as long as the daemon NAME runs.
await() {
  local deadline=$((SECONDS + 180)) log=$STATE/logs/$1.log
  until "${@:2}" >/dev/null 2>&1; do
    is_running "$1" || die_with_log "$log" "$1 exited"
    ((SECONDS < deadline)) || die_with_log "$log" "$1 was not ready in three minutes"
    sleep 0.2
  done
}

stop_daemon() {
  local pid deadline=$((SECONDS + 60))
  pid=$(pid_of "$1") || return 0
  # A daemon on the host leads a process group, which holds its children too.
  kill -KILL -- "-$pid" 2>/dev/null || kill -KILL "$pid" 2>/dev/null || true
  while is_running "$1"; do
    ((SECONDS < deadline)) || die "$1 (pid $pid) did not end"
    sleep 0.05
  done
}

stop_all_daemons() {
  local file
  for file in "$STATE"/pids/*; do
    stop_daemon "${file##*/}"
  done
}

# Fails unless every daemon runs.
list_daemons() {
  local file pid healthy=1
  [[ -d $STATE/pids ]] || die "the cluster is down"
  for file in "$STATE"/pids/*; do
    pid=$(pid_of "${file##*/}") || pid=stopped healthy=0
    printf '%-24s %-8s %s\n' "${file##*/}" "$pid" "$STATE/logs/${file##*/}.log"
  done
  ((healthy))
}
