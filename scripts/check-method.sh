#!/usr/bin/env bash
# Measures the instrument: the figures in docs/methodology.md. All checks take about 15 minutes.
# Usage: scripts/check-method.sh [precision | back-to-back | bias | sensitivity | switch | scale | lag]...
source "$(dirname "$0")/common.sh"

runs=${RUNS:-20}

# Reads lines of "ratio low high seconds", whose true ratio is 1.
judge() {
  tee "$scratch/judged" | awk '
    { squares += ($1 - 1) ^ 2; held += $2 <= 1 && 1 <= $3; if ($4 > longest) longest = $4 }
    END { printf "RMS error %.2f%%, 1.0 held in %d of %d, longest run %.1f s, ",
      100 * sqrt(squares / NR), held, NR, longest }'
  printf 'median half-width %.2f%%\n' "$(awk '{ print 50 * ($3 - $2) / $1 }' "$scratch/judged" | median)"
}

precision() {
  for connections in 1 100 10k; do
    for _ in $(seq "$runs"); do
      started=$EPOCHREALTIME
      measure muxbench --backends epoll-level,epoll-level --connections $connections --time 1s
      echo "$(column 'epoll-level#2' throughput_ratio{,_low,_high} cpu_ratio{,_low,_high})" \
        "$(awk "BEGIN { print $EPOCHREALTIME - $started }")"
    done >"$scratch/ratios"
    echo "$connections, throughput: $(cut -d ' ' -f 1-3,7 "$scratch/ratios" | judge)"
    echo "$connections, CPU: $(cut -d ' ' -f 4-7 "$scratch/ratios" | judge)"
  done
}

# The usual method, in the same measured time: one unbroken second, and then another.
back-to-back() {
  for _ in $(seq $((2 * runs))); do
    measure muxbench --backends epoll-level --connections 100 --time 1s --slice 1s --launches 1
    column epoll-level echoes_per_s
  done | paste - - | awk '{ squares += ($2 / $1 - 1) ^ 2 }
    END { printf "100, throughput: RMS error %.2f%%\n", 100 * sqrt(squares / NR) }'
}

bias() {
  ratios() {
    measure muxbench --backends epoll-level,threads,poll,epoll-oneshot "$@"
    for backend in threads poll epoll-oneshot; do
      column $backend backend throughput_ratio cpu_ratio
    done
  }
  for connections in 100 3000; do
    ratios --connections $connections --time 3s >"$scratch/sliced"
    ratios --connections $connections --time "${runs}s" --slice 1s --launches "$runs" |
      paste "$scratch/sliced" - | awk -v connections=$connections '{
        printf "%s, %s, sliced and unsliced: throughput %.3f and %.3f, CPU %.3f and %.3f\n",
          connections, $1, $2, $5, $3, $6 }'
  done
}

sensitivity() {
  for _ in $(seq "$runs"); do
    measure floor --backends epoll-level,handicapped --connections 100 --time 1s
    echo "$(column handicapped cpu_ratio)" \
      "$(grep -cE '^- At .*handicapped is .* (slower|costlier)' "$scratch/run/report.md")"
  done | awk '{ sum += $1; called += $2 }
    END { printf "called worse in %d of %d runs, mean CPU ratio %.3f\n", called, NR, sum / NR }'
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

scale() {
  ulimit -Sn 1024
  for _ in 1 2; do
    measure muxbench --backends epoll-level --connections 100k --active 10 --launches 1
    printf '100,000 connections verified in %.2f s\n' "$(column epoll-level connect_s)"
  done
}

lag() {
  measure muxbench --backends epoll-level --rate 1k --time 3s
  echo "send lag at 1,000/s, median and p99 in µs: $(column epoll-level send_lag_p{50,99}_us)"
}

all=(precision back-to-back bias sensitivity switch scale lag)
(($#)) || set -- "${all[@]}"
for check; do [[ " ${all[*]} " == *" $check "* ]] || fail "there is no check $check"; done
build_with_floor
for check; do
  echo "== $check"
  "$check"
done
