# Progress and error messages. They go to standard error, which leaves standard output to results.

say() {
  printf '[%3ds] %s\n' "$SECONDS" "$*" >&2
}

complain() {
  printf 'scripts/cluster: %s\n' "$*" >&2
}

die() {
  complain "$@"
  exit 1
}

# die_with_log LOG MESSAGE
die_with_log() {
  tail -n 20 "$1" >&2
  die "$2. The whole log is $1"
}

# logged NAME CMD...: runs a noisy command, and shows its output only if it fails.
logged() {
  local log=$CACHE/logs/$1.log
  mkdir -p "${log%/*}"
  "${@:2}" >"$log" 2>&1 </dev/null || die_with_log "$log" "$1 failed"
}

# await_jobs PID...: waits for all the background jobs, and fails if any did.
await_jobs() {
  local job failed=0
  for job; do
    wait "$job" || failed=1
  done
  ((!failed)) || exit 1
}
