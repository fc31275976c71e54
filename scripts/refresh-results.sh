#!/usr/bin/env bash
# Rewrites docs/results.md, its figures and the README's findings from a run of `full`.
# Usage: scripts/refresh-results.sh RUN-FOLDER
source "$(dirname "$0")/common.sh"

(($# == 1)) || fail "usage: $0 RUN-FOLDER"
build
cp -- "$1/manifest.json" "$1/trials.jsonl" "$scratch"
muxbench report "$scratch" >/dev/null
! grep -m 1 '^\*\*' "$scratch/report.md" || fail "that run is not fit to publish"

headlines=$(grep -E '^- \*\*(idle|busy|activity|head-of-line/cpu|Price list)\.' \
  "$scratch/report.md" || true)
(($(wc -l <<<"$headlines") == 5)) || fail "that is not a run of full"
byline=$(sed -n 3p "$scratch/report.md")

cd "$repository"
rm -rf docs/figures
mkdir docs/figures
cp "$scratch"/figures/*.svg docs/figures
{
  echo "# Results"
  echo
  echo "The report of \`scripts/full.sh\`, copied here by \`scripts/refresh-results.sh\`."
  echo "[Methodology](methodology.md#reading-the-results) sets it beside what is known."
  tail -n +2 "$scratch/report.md"
} >docs/results.md

text=$byline$'\n\n'$headlines awk '
  /<!-- end of findings/ { inside = 0 }
  !inside
  /<!-- findings/ { inside = 1; print ENVIRON["text"] }' README.md >"$scratch/README.md"
cp "$scratch/README.md" README.md
