#!/usr/bin/env bash
# What Redis's single thread costs (KEYS stalls everyone, SCAN does not) and buys (INCR needs no lock).
source "$(dirname "$0")/common.sh"

build
start_redis
redis() { redis-cli -h 127.0.0.1 -p "$redis_port" "$@"; }

seq 1000000 | sed 's/.*/SET key:& 1\r/' | redis --pipe >/dev/null
echo "Redis holds $(redis dbsize) keys. Fast clients send 2,000 ECHOs a second, beside:"

# beside NAME COMMAND...: the fast clients' latency while the command runs once.
beside() {
  muxbench load "127.0.0.1:$redis_port" --framing redis --connections 20 --rate 2k --duration 5s \
    >"$scratch/load" &
  sleep 0.5
  local started=$EPOCHREALTIME
  "${@:2}" >/dev/null
  local took
  took=$(awk "BEGIN { printf \"%.2f\", $EPOCHREALTIME - $started }")
  wait $!
  printf '  %-8s took %s s; %s\n' "$1" "$took" "$(sed -n 's/^Latency *//p' "$scratch/load")"
}
beside nothing true
beside KEYS redis keys 'key:1*'
# Not redis-cli's own --scan, whose ten keys a call would take a hundred thousand calls.
scan() {
  local cursor=0
  while cursor=$(redis scan "$cursor" match 'key:1*' count 2000 | sed -n 1p) && ((cursor)); do :; done
}
beside SCAN scan

redis -r 20000 incr counter >/dev/null &
redis -r 20000 incr counter >/dev/null
wait $!
total=$(redis get counter)
echo "Two clients did 20,000 INCRs each, with no lock. The counter is $total."
((total == 40000))
