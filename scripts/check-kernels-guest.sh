#!/bin/busybox sh
# shellcheck shell=dash
# The first process of the machine that check-kernels.sh boots. It sets the machine up, and then runs
# itself again as an ordinary user, to do the checks.

if [ $$ = 1 ]; then
  /bin/busybox --install -s /bin
  export PATH=/bin
  mount -t proc none /proc
  mount -t sysfs none /sys
  mount -t devtmpfs none /dev
  mount -t tmpfs none /tmp
  echo 'tester:x:1000:1000::/tmp:/bin/sh' >/etc/passwd
  echo 'tester:x:1000:' >/etc/group
  # What systemd gives a login.
  ulimit -Hn 524288
  ip link set lo up && printf '%s\n' /modules/*.ko | xargs -n 1 insmod &&
    su tester -c '/init checks' && echo 'Every check passed.'
  poweroff -f
fi
[ "$*" = checks ] || exit 2
cd /tmp || exit

# Emulation is slow, and stalls CPUs at random.
effort='--time 100ms --launches 2 --timeout 60s'

# CPUs 0-3 are one socket and 4-7 the other, and neighbours share a core. So the first choice is the
# socket without CPU 0, and a server must really be run there.
cores() {
  muxbench doctor --json | tr -d ' \n' | grep -o '"cores":[^]]*],"alike_cores":[0-9]*' |
    tee found | grep -Fx '"cores":[4,6,2,0],"alike_cores":2' || { cat found && return 1; }
  # shellcheck disable=SC2016 # The script expands it.
  echo 'grep Cpus_allowed_list /proc/self/status >>placed; exec muxbench serve poll --listen $1' >own
  measure own --external 'own=sh own {host}:{port}' --connections 4 &&
    cat placed && [ "$(cut -f 2 placed | sort -u)" = 4 ]
}

# The Unix-socket cases repeat the others, and would add minutes. The other case left out must look at
# 60 threads twice between two retries of accept, for which emulation is too slow.
conformance_over_tcp() {
  conformance --quiet --test-threads 4 --skip +unix --skip threads::running_out_of_descriptors
}

# measure NAME ARGUMENT...: no row fails, and one at least is measured.
measure() {
  local folder="run-$1"
  shift
  # shellcheck disable=SC2086 # It holds several words.
  muxbench run "$@" $effort --out "$folder" || return
  local measured skipped
  measured=$(grep -c ,measured, "$folder/summary.csv")
  skipped=$(grep -c ,skipped, "$folder/summary.csv")
  echo "$measured rows measured, $skipped skipped"
  [ "$measured" -gt 0 ]
}

# Runs an experiment with all its parts and contenders, but small values on its axes. A suite is
# only planned, since its parts are the other experiments.
experiment() {
  muxbench show "$1" >whole.toml || return
  if [ "$(grep -c '^from =' whole.toml)" -gt 1 ]; then
    muxbench run "$1" --dry-run
    return
  fi
  sed -E '
    s/^(connections) = .*/\1 = 20/
    s/^(active) = [^a]*$/\1 = 10/
    s/^(rate) = .*/\1 = 100/
    s/^(size) = .*/\1 = [64, "16KiB"]/
    s/^(tasks) = .*/\1 = 4/
    s/^(slow_cost|slow_clients|working_set|work) = \[([^],]*).*\]$/\1 = \2/
    /^precision =/d' whole.toml >"$1.toml"
  measure "$1" "$1.toml"
}

experiments() {
  muxbench list --json | tr -d ' \n' | sed 's/.*"experiments"://' | grep -o '"name":"[^"]*' | cut -c 9-
}

checks=$(cat /etc/checks)
if [ -z "$checks" ]; then
  names=$(experiments) && [ -n "$names" ] || exit 1
  checks="cores conformance $names"
fi
status=0
for check in $checks; do
  started=$(date +%s)
  if case $check in
    cores) cores ;;
    conformance) conformance_over_tcp ;;
    *) experiment "$check" ;;
  esac >log 2>&1; then
    echo "ok      $check, in $(($(date +%s) - started)) s: $(grep . log | tail -n 1)"
  else
    echo "FAILED  $check"
    tail -n 60 log
    status=1
  fi
done
exit $status
