#!/usr/bin/env bash
# Builds two git revisions, runs the same plan with each, and compares the runs.
# Usage: scripts/compare-revisions.sh OLD NEW [ARGUMENT of muxbench run]...
source "$(dirname "$0")/common.sh"

(($# >= 2)) || fail "usage: $0 OLD NEW [ARGUMENT of muxbench run]..."
commits=()
for revision in "$1" "$2"; do
  commits+=("$(git -C "$repository" rev-parse --verify --quiet --end-of-options "$revision^{commit}")") ||
    fail "there is no revision $revision"
done

git clone --quiet --shared --no-checkout "$repository" "$scratch/tree"
for side in 0 1; do
  git -C "$scratch/tree" checkout --quiet --detach "${commits[side]}"
  cargo build --release --locked --bin muxbench --manifest-path "$scratch/tree/Cargo.toml" \
    --target-dir "$repository/target/revisions"
  cp "$repository/target/revisions/release/muxbench" "$scratch/muxbench-$side"
done

folder=results/$(date +%F-%H%M%S)-revisions
"$scratch/muxbench-0" run "${@:3}" --out "$folder/old" >/dev/null
"$scratch/muxbench-1" run "${@:3}" --out "$folder/new" >/dev/null
"$scratch/muxbench-1" compare "$folder/old" "$folder/new" --out "$folder"
