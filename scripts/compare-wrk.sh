#!/usr/bin/env bash
# Checks `muxbench load` against nginx: its count of requests must equal the access log's, and its
# CPU per request must be no more than wrk's. Needs nginx and wrk, and takes half a minute.
source "$(dirname "$0")/common.sh"

PATH=$PATH:/usr/sbin
need nginx wrk
build
choose_cores

# Sets `port`. nginx writes its pid file only once it has the port. Only /logged is logged.
start_nginx() {
  for _ in {1..20}; do
    port=$((10000 + RANDOM % 20000))
    cat >"$scratch/nginx.conf" <<EOF
daemon off; master_process off; pid nginx.pid;
events {}
http {
  client_body_temp_path temp; proxy_temp_path temp; fastcgi_temp_path temp;
  uwsgi_temp_path temp; scgi_temp_path temp;
  access_log off;
  server {
    listen 127.0.0.1:$port;
    location / { return 200 hello; }
    location /logged { access_log access.log; return 200 hello; }
  }
}
EOF
    taskset -c "$server_core" nginx -p "$scratch" -c nginx.conf -e error.log &
    while kill -0 $! 2>/dev/null; do
      [[ -s $scratch/nginx.pid ]] && return
      sleep 0.05
    done
  done
  fail "nginx did not start: $(tail -n 1 "$scratch/error.log")"
}

# load PATH: prints how many requests it made.
load() {
  taskset -c "$client_core" "$release/muxbench" load "http://127.0.0.1:$port$1" --connections 100 \
    --duration 1s --expect-body hello --json | sed -E 's/.*"requests":([0-9]+).*/\1/'
}

run_wrk() {
  taskset -c "$client_core" wrk --threads 1 --connections 100 --duration 1s \
    "http://127.0.0.1:$port$1" | awk '/requests in/ { print $1 }'
}

# The CPU time of a whole process, start-up included, over its requests.
cpu_us() {
  local TIMEFORMAT='%3U %3S'
  { time "$1" /; } 2>&1 | xargs | awk '{ print ($2 + $3) * 1e6 / $1 }'
}

start_nginx
requests=$(load /logged)
sleep 0.1 # nginx logs a request after it has replied.
logged=$(wc -l <"$scratch/access.log")
echo "Requests: $requests by muxbench's count, $logged in nginx's log"

for pair in {1..13}; do
  if ((pair % 2)); then
    ours=$(cpu_us load) theirs=$(cpu_us run_wrk)
  else
    theirs=$(cpu_us run_wrk) ours=$(cpu_us load)
  fi
  awk -v ours="$ours" -v theirs="$theirs" 'BEGIN { print ours, theirs, ours / theirs }'
done >"$scratch/pairs"
middle() { cut -d ' ' -f "$1" "$scratch/pairs" | median; }
printf "CPU per request, median of 13 pairs: muxbench %.2f µs, wrk %.2f µs, ratio %.3f\n" \
  "$(middle 1)" "$(middle 2)" "$(middle 3)"

((requests == logged)) && awk -v ratio="$(middle 3)" 'BEGIN { exit ratio > 1 }'
