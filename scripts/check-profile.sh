#!/usr/bin/env bash
# Checks that the shares of --profile are within 5 points of those in perf's own samples.
# Needs perf, and the right to sample a core. Takes about 10 s after the build.
# It checks epoll-level and threads, or those of them that are named.
# With MUXBENCH set to a binary, it builds nothing.
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"
need perf
[[ -n ${MUXBENCH:-} ]] || build

# Sorts perf's stacks by another rule than muxbench's: by what a whole stack holds, in a fixed
# order, and not by its innermost known function. Prints the shares in the report's order.
shares_of_perf() {
  local pids
  pids=$(perf script -i "$scratch/perf.data" --show-task-events -G -F comm 2>/dev/null |
    sed -nE 's/.*PERF_RECORD_COMM: muxbench:([0-9]+).*/\1/p' | xargs)
  perf script -i "$scratch/perf.data" -C "$1" -F pid,ip,sym 2>/dev/null | awk -v RS= -v pids=" $pids " '
    # Not other programs, nor an idle core.
    !index(pids, " " $1 " ") && !/softirq|schedule_idle/ { next }
    { total++ }
    $2 !~ /^ffff/ { n[6]++; next }
    # An interrupt is no part of what it interrupted, which is listed after it.
    match($0, /asm_sysvec_[a-z_]+/)        { $0 = substr($0, 1, RSTART + RLENGTH) }
    /schedule|wake_up|sock_def_readable/   { n[4]++; next }
    /tpacket_rcv/                          { n[3]++; next }
    /net_rx_action|call_function|recvfrom/ { n[2]++; next }
    /sendto/                               { n[3]++; next }
    /epoll/                                { n[1]++; next }
    /SYSCALL|el0_svc/ && !/64_sys_[a-z0-9_]+\n.*(_sys_call|invoke_syscall)/ { n[5]++; next }
    { n[7]++ }
    END { for (i = 1; i <= 7; i++) printf "%.1f ", 100 * n[i] / total }'
}

status=0
(($#)) || set -- epoll-level threads
for backend; do
  rm -rf "$scratch/run"
  # The shares drift between launches, so the profiled slices are nearly all that perf sees.
  perf record -q -a -g -e cpu-clock -F 2999 -o "$scratch/perf.data" -- \
    "${MUXBENCH:-$release/muxbench}" run --backends "$backend" --connections 100 --time 15ms \
    --launches 1 --profile --out "$scratch/run" >"$scratch/log" 2>&1 || fail "$(tail "$scratch/log")"
  ours=$(grep -E "^\| $backend \|( [^|]+ \|)( [0-9]+% \|){7}$" "$scratch/run/report.md") ||
    fail "$(tail "$scratch/log")"
  core=$(sed -nE '1s/.*"cpus":\[([0-9]+).*/\1/p' "$scratch/run/trials.jsonl")
  awk -v backend="$backend" -v ours="$ours" -v theirs="$(shares_of_perf "$core")" 'BEGIN {
    split("waiting,TCP receive,TCP send,scheduler,kernel entry,user code,other", name, ",")
    split(ours, own, "|")
    if (split(theirs, perf, " ") != 7) exit 1
    printf "%-16s%10s%8s\n", backend, "muxbench", "perf"
    for (i = 1; i <= 7; i++) {
      is_far = (own[i + 3] - perf[i]) ^ 2 > 25
      printf "  %-14s%9d%%%7.1f%%%s\n", name[i], own[i + 3], perf[i], (is_far ? "  DIFFERS" : "")
      failed += is_far
    }
    exit failed > 0
  }' || status=1
done
exit "$status"
