#!/usr/bin/env bash
# Measures the instrument: the figures in docs/methodology.md. All checks take about 40 minutes.
# Usage: [RUNS=20] scripts/check-method.sh [CHECK]...     (the checks are listed in `all`, below)
source "$(dirname "$0")/common.sh"

runs=${RUNS:-20}

# Reads lines of "ratio low high", whose true ratio is 1.
judge() {
  tee "$scratch/judged" | awk '
    { squares += ($1 - 1) ^ 2; held += $2 <= 1 && 1 <= $3 }
    END { printf "RMS error %.2f%%, 1.0 held in %d of %d, ", 100 * sqrt(squares / NR), held, NR }'
  printf 'median half-width %.2f%%\n' "$(awk '{ print 50 * ($3 - $2) / $1 }' "$scratch/judged" | median)"
}

# Those of the last run.
backends() { tail -n +2 "$scratch/run/summary.csv" | cut -d , -f 3 | sort -u; }

# served NAME BACKEND: the value of --external that runs a backend of the floor example.
served() { echo "$1='$release/examples/floor' serve $2 --listen {host}:{port}"; }

precision() {
  for _ in $(seq "$runs"); do
    measure muxbench --backends epoll-level,epoll-level --connections 100 --time 1s
    column 'epoll-level#2' throughput_ratio{,_low,_high} cpu_ratio{,_low,_high}
  done >"$scratch/ratios"
  echo "throughput: $(cut -d ' ' -f 1-3 "$scratch/ratios" | judge)"
  echo "CPU: $(cut -d ' ' -f 4-6 "$scratch/ratios" | judge)"
}

# The usual method, in the same measured time: one unbroken second, and then another.
back-to-back() {
  for _ in $(seq $((2 * runs))); do
    measure muxbench --backends epoll-level --connections 100 --time 1s --slice 1s --launches 1
    column epoll-level echoes_per_s
  done | paste - - | awk '{ squares += ($2 / $1 - 1) ^ 2 }
    END { printf "throughput: RMS error %.2f%%\n", 100 * sqrt(squares / NR) }'
}

external() {
  measure muxbench noise --backends epoll-level --connections 1,3,100,10k --time 3s --launches 8
  column as-external connections throughput_ratio{,_low,_high} cpu_ratio{,_low,_high} |
    xargs printf '%s: throughput %.3f (%.3f–%.3f), CPU %.3f (%.3f–%.3f)\n'
}

bias() {
  ratios() {
    measure muxbench --backends epoll-level,threads,epoll-oneshot "$@"
    for backend in threads epoll-oneshot; do column $backend backend throughput_ratio cpu_ratio; done
  }
  for connections in 1 100 3000; do
    ratios --connections $connections --time 2s >"$scratch/sliced"
    ratios --connections $connections --time "$((runs * 300))ms" --slice 300ms --launches "$runs" |
      paste "$scratch/sliced" - | awk -v connections=$connections '{
        printf "%s, %s, usual and long slices: throughput %.3f and %.3f, CPU %.3f and %.3f\n",
          connections, $1, $2, $5, $3, $6 }'
  done
}

flat() {
  for _ in $(seq $((runs / 2))); do
    measure muxbench idle --backends epoll-level --connections 10,100,1k,10k --time 500ms
    column epoll-level server_cpu_us_per_echo | sort -g | sed -n '1p;$p' | paste -s
  done | awk '{ spread = 100 * ($2 / $1 - 1); flat += spread <= 5; all = all sprintf(" %.1f", spread) }
    END { printf "dearest point over cheapest, in %%:%s; within 5%% in %d of %d\n", all, flat, NR }'
}

tail-ratio() {
  for _ in $(seq "$runs"); do
    measure muxbench --backends epoll-level,epoll-level --rate 20k
    column 'epoll-level#2' p99_ratio{,_low,_high}
  done | judge
}

knees() {
  measure muxbench latency/knee --backends epoll-level,epoll-level,epoll-level,epoll-level,epoll-level
  for copy in '' '#'{2..5}; do column "epoll-level$copy" knee_per_s{,_low,_high}; done
}

routes() {
  measure muxbench --backends epoll-level --connections 100,1k,10k --network wire,loopback --placement split
  echo "network, active, generator µs per echo, server busy, retransmissions"
  column epoll-level network active client_cpu_us_per_echo server_busy_share retransmissions
  echo "backend, churn, network, throughput over epoll-level's"
  ratios() {
    measure muxbench "$@" --connections 100 --network wire,loopback --time 600ms
    backends | while read -r backend; do
      column "$backend" backend churn network throughput_ratio | paste -s
    done
  }
  ratios
  ratios --backends poll,epoll-level --churn
}

work() {
  measure muxbench --work 0,20us --depth 1,16 --time 200ms --launches 4
  backends | while read -r backend; do
    column "$backend" server_cpu_us_per_echo | paste -s |
      awk -v backend="$backend" '{ printf "%s: %.1f µs more at depth 1, %.1f at 16\n", backend, $2 - $1, $4 - $3 }'
  done
}

timers() {
  measure floor --baseline at-once --external "$(served at-once pays-at-once)" \
    --external "$(served 100ms pays-100ms)" --external "$(served 1s pays-1s)"
  for name in 100ms 1s; do column $name backend throughput_ratio cpu_ratio; done |
    xargs printf 'a timer of %s: throughput %.3f, CPU %.3f\n'
}

neighbour() {
  need python3
  measure muxbench --backends epoll-level --launches 1 --time 10ms
  for core in $(grep -o '"cpus":\[[0-9,]*' "$scratch/run/trials.jsonl" | tr -c '0-9' ' '); do
    taskset -c "$core" python3 -c '
import random, time
while True:
    burst = random.expovariate(1 / 0.02)
    until = time.process_time() + burst
    while time.process_time() < until:
        pass
    time.sleep(random.expovariate(1 / 0.08))' &
  done
  for _ in $(seq "$runs"); do
    measure muxbench --backends epoll-level,epoll-level --connections 100 --time 500ms
    column 'epoll-level#2' {throughput,cpu,p99}_verdict
  done | sort | uniq -c
  jobs -p | xargs kill
}

# gated COUNT BACKEND FLAG...: the gate's exit statuses for a backend against epoll-level.
gated() {
  for _ in $(seq "$1"); do
    rm -rf "$scratch/run"
    local started=$SECONDS status=0
    floor run --baseline old --external "$(served old epoll-level)" --external "$(served new "$2")" \
      --fail-above 2% --max-time 25s "${@:3}" --figures cpu --out "$scratch/run" &>/dev/null || status=$?
    echo "$status $((SECONDS - started))"
  done | awk -v name="$2" '{ count[$1]++; if ($2 > longest) longest = $2 }
    END { printf "%s: passed %d, failed %d, undecided %d of %d, in at most %d s\n",
      name, count[0], count[1], count[3], NR, longest }'
}

gate() {
  gated "$runs" epoll-level
  gated "$runs" handicapped
  gated 2 stalls --rate 10k
}

switch() {
  need perf
  choose_cores
  for _ in $(seq "$runs"); do
    measure muxbench --backends pipe-processes --placement shared --time 500ms
    echo "$(column pipe-processes hand_off_us)" \
      "$(taskset -c "$server_core" perf bench sched pipe --loop 100000 | awk '/usecs.op/ { print $1 }')"
  done | awk '{ own += 2 * $1; perf += $2 }
    END { printf "pinned pipe round trip %.2f µs, and %.2f µs by perf\n", own / NR, perf / NR }'
}

# muxbench, noting the peak memory of its largest process, which is the generator.
weighed() { /usr/bin/time -f %M -o "$scratch/peak" "$release/muxbench" "$@"; }

scale() {
  measure weighed million --backends epoll-level --time 300ms
  column epoll-level connect_s | grep -q . || fail "this host cannot hold them: $(tail -n 20 "$scratch/log")"
  printf 'a million connections verified in %.1f s, with at most %d bytes of generator memory each\n' \
    "$(column epoll-level connect_s)" $(($(<"$scratch/peak") * 1024 / 1000000))
}

lag() {
  measure muxbench --backends epoll-level --rate 1k --time 3s
  echo "send lag at 1,000/s, median and p99 in µs: $(column epoll-level send_lag_p{50,99}_us)"
}

all=(precision back-to-back external bias flat tail-ratio knees routes work timers neighbour gate switch scale lag)
(($#)) || set -- "${all[@]}"
for check; do [[ " ${all[*]} " == *" $check "* ]] || fail "there is no check $check; there are: ${all[*]}"; done
[[ " $* " != *" scale "* ]] || need /usr/bin/time
build_with_floor
for check; do
  echo "== $check"
  "$check"
done
