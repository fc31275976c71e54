#!/usr/bin/env bash
# Measures how near the backends and the generator are to the kernel's floor: the figures in
# docs/performance.md. Needs Redis, and perf with the right to see the kernel.
source "$(dirname "$0")/common.sh"

need perf redis-benchmark
build_with_floor
choose_cores

# ratios BACKEND...: CPU per echo over the baseline's, in the last run.
ratios() {
  for backend; do
    column "$backend" backend connections size_bytes cpu_ratio{,_low,_high} |
      awk '{ printf "  %s at %s × %s B: %.3f× (%.3f–%.3f)\n", $1, $2, $3, $4, $5, $6 }'
  done
}

# Sets `address`.
start_server() {
  coproc taskset -c "$server_core" "$release/muxbench" serve "$1"
  read -r _ _ address <&"${COPROC[0]}"
}

stop_server() {
  kill "$COPROC_PID"
  wait "$COPROC_PID" || true
}

echo "Against the bare server"
measure floor --backends bare,epoll-level,epoll-edge --baseline bare --connections 1,100,10k \
  --time 2s --launches 8
ratios epoll-level epoll-edge

echo "Against the bare server with a large buffer"
measure floor --backends bare-large,epoll-level,io-uring --baseline bare-large --connections 16 \
  --size 16KiB,64KiB,256KiB,1MiB --time 1s --launches 8
ratios epoll-level io-uring
for network in wire loopback; do
  echo "The same with many connections, --network $network"
  measure floor --backends bare-large,io-uring --baseline bare-large --connections 1k --size 100k \
    --network $network --time 300ms --launches 4
  ratios io-uring
done

echo "Share of CPU time in the kernel, with 10,000 idle"
measure muxbench --backends select,poll --connections 10k --active 10 --time 4s
for backend in select poll; do echo "  $(column $backend backend server_kernel_share)"; done

echo "User bytes per idle connection, at 10,000"
readiness=(select poll epoll-level epoll-edge epoll-edge-drain epoll-oneshot polling mio)
measure muxbench --backends "$(IFS=, && echo "${readiness[*]}")" --connections 10k --active 10 \
  --time 100ms
for backend in "${readiness[@]}"; do echo "  $(column "$backend" backend user_bytes_per_connection)"; done

floor client

# All of the generator's time outside the kernel, which is an upper bound on verifying.
start_server epoll-level
perf record --quiet -e cpu-clock -o "$scratch/perf" taskset -c "$client_core" \
  "$release/muxbench" load "$address" --connections 16 --size 1MiB >/dev/null
stop_server
perf report --stdio -i "$scratch/perf" --sort sym 2>/dev/null |
  awk '$2 == "[.]" { user += $1 } END { printf "Generator time outside the kernel at 1 MiB: %.1f%%\n", user }'

start_redis
payload=$(printf '%064d' 0)
TIMEFORMAT='%U %S'
for _ in {1..11}; do
  own=$(taskset -c "$client_core" "$release/muxbench" load "127.0.0.1:$redis_port" --framing redis \
    --connections 100 --duration 1s --json | sed -E 's/.*"client_cpu_us_per_echo":([0-9.]+).*/\1/')
  { time taskset -c "$client_core" redis-benchmark -h 127.0.0.1 -p "$redis_port" -c 100 -n 200000 \
    echo "$payload" >/dev/null; } 2>&1 | awk -v own="$own" '{ print own / (($1 + $2) / 0.2) }'
done | median | xargs printf "Generator CPU per request over redis-benchmark's, median of 11: %.2f×\n"
