#!/usr/bin/env bash
# Builds two git revisions, and measures their servers side by side, with the old one as the baseline.
# Usage: scripts/compare-revisions.sh OLD NEW [ARGUMENT of muxbench run]...
# Each of --backends (default: epoll-level) gets a run. With --fail-above, this exits as a run does.
source "$(dirname "$0")/common.sh"

(($# >= 2)) || fail "usage: $0 OLD NEW [ARGUMENT of muxbench run]..."
commits=()
for revision in "$1" "$2"; do
  commits+=("$(git -C "$repository" rev-parse --verify --quiet --end-of-options "$revision^{commit}")") ||
    fail "there is no revision $revision"
done
shift 2

backends=epoll-level workers=1 folder=results/$(date +%F-%H%M%S)-revisions arguments=()
while (($#)); do
  case $1 in
    --backends=* | --workers=* | --out=*) set -- "${1%%=*}" "${1#*=}" "${@:2}" ;;
  esac
  case $1 in
    --backends) backends=${2:?--backends needs a list} && shift ;;
    --out) folder=${2:?--out needs a folder} && shift ;;
    --workers) workers=${2:?--workers needs a number} && arguments+=("$1" "$2") && shift ;;
    *) arguments+=("$1") ;;
  esac
  shift
done
[[ $workers =~ ^[0-9]+$ ]] || fail "--workers takes a single number here"
[[ $backends =~ ^[a-zA-Z_:,\ -]+$ ]] || fail "--backends takes names, such as poll,epoll-level"

build
git clone --quiet --shared --no-checkout "$repository" "$scratch/tree"
sides=(old new)
for side in 0 1; do
  git -C "$scratch/tree" checkout --quiet --detach "${commits[side]}"
  cargo build --release --locked --bin muxbench --manifest-path "$scratch/tree/Cargo.toml" \
    --target-dir "$repository/target/revisions"
  cp "$repository/target/revisions/release/muxbench" "$scratch/${sides[side]}"
done

# external SIDE BACKEND: that build's server, for --external.
external() {
  local serve="serve $2 --listen {host}:{port}"
  [[ $2 != *:* ]] || serve+=" --workers $workers"
  echo "{name = '$1', command = '\"$scratch/$1\" $serve', version = '\"$scratch/$1\" --version', wire = true}"
}

worst=0
for backend in ${backends//,/ }; do
  echo "$backend, new against old:" >&2
  status=0
  muxbench run "${arguments[@]}" --external "$(external old "$backend")" \
    --external "$(external new "$backend")" --baseline old --out "$folder/$backend" || status=$?
  # A failure (1) outranks an undecided gate (3). Anything else ends the script.
  case $status in
    0) ;;
    1 | 3) ((worst == 1)) || worst=$status ;;
    *) exit "$status" ;;
  esac
done
exit "$worst"
