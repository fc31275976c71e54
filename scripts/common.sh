# shellcheck shell=bash
# What the scripts share. Sourced, not run.
set -euo pipefail
export LC_ALL=C

repository=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
scratch=$(mktemp -d)
release=${CARGO_TARGET_DIR:-$repository/target}/release

clean_up() {
  jobs -p | xargs -r kill 2>/dev/null || true
  wait
  rm -rf "$scratch"
}
trap clean_up EXIT

fail() {
  echo "error: $*" >&2
  exit 2
}

need() {
  for program; do command -v "$program" >/dev/null || fail "this needs $program"; done
}

# Called first, so that no build runs beside a measurement.
build() { (cd "$repository" && cargo build --quiet --release --locked); }
build_with_floor() { (cd "$repository" && cargo build --quiet --release --locked --bins --example floor); }

muxbench() { "$release/muxbench" "$@"; }

# muxbench with the yardsticks of benches/floor.
floor() { "$release/examples/floor" "$@"; }

# measure PROGRAM FLAG...: one silent run, for `column` to read.
measure() {
  rm -rf "$scratch/run"
  "$1" run "${@:2}" --figures cpu --out "$scratch/run" >"$scratch/log" 2>&1 ||
    fail "$(tail -n 20 "$scratch/log")"
}

# column BACKEND NAME...: those columns of the backend's measured rows in the last run.
column() {
  awk -F, -v backend="$1" -v wanted="${*:2}" '
    NR == 1 { for (i = 1; i <= NF; i++) at[$i] = i; count = split(wanted, names, " ") }
    $at["backend"] == backend && $at["outcome"] == "measured" {
      for (i = 1; i <= count; i++) printf "%s%s", $at[names[i]], (i < count ? " " : "\n")
    }' "$scratch/run/summary.csv"
}

# Of one number on each line.
median() { sort -g | awk '{ v[NR] = $1 } END { print (v[int((NR + 1) / 2)] + v[int(NR / 2) + 1]) / 2 }'; }

# Sets `server_core` and `client_core` to the first and last CPU that this shell may use.
choose_cores() {
  local allowed
  allowed=$(awk '/^Cpus_allowed_list/ { print $2 }' /proc/self/status)
  # shellcheck disable=SC2034 # The caller reads them.
  server_core=${allowed%%[,-]*} client_core=${allowed##*[,-]}
}

# Starts a Redis that saves nothing, on a free loopback port, and sets `redis_port`.
start_redis() {
  need redis-server redis-cli
  choose_cores
  for _ in {1..20}; do
    redis_port=$((10000 + RANDOM % 20000))
    : >"$scratch/redis.log"
    taskset -c "$server_core" redis-server --bind 127.0.0.1 --port "$redis_port" --save '' \
      --dir "$scratch" --logfile "$scratch/redis.log" &
    # Only its own log shows that the port is this server's and not another's.
    while kill -0 $! 2>/dev/null; do
      grep -q 'Ready to accept' "$scratch/redis.log" && return
      sleep 0.05
    done
  done
  fail "Redis did not start: $(tail -n 1 "$scratch/redis.log")"
}
