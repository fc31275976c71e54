#!/usr/bin/env bash
# Rewrites docs/results.md, its figures and CSV, and the README's results, from two runs of `full`.
# The figures are those of the first run, and a verdict stands only if the second gives it too.
# Usage: scripts/refresh-results.sh RUN-FOLDER SECOND-RUN-FOLDER
source "$(dirname "$0")/common.sh"

(($# == 2)) || fail "usage: $0 RUN-FOLDER SECOND-RUN-FOLDER"
build
muxbench report "$2" --out "$scratch/second" >/dev/null
muxbench report "$1" --confirm "$2" --out "$scratch/run" >/dev/null
report=$scratch/run/report.md
! grep -h -m 1 '^\*\*' "$report" "$scratch/second/report.md" || fail "a run is not fit to publish"

# ratio BACKEND EXPERIMENT CONNECTIONS: its throughput over the baseline's, if that has a verdict.
ratio() {
  column "$1" experiment connections throughput_ratio throughput_verdict | awk -v cell="$2 $3" '
    $1 " " $2 == cell { text = $4 == "same" ? "same" : $4 ~ /better|worse/ ? sprintf("%.2f×", $3) : "unclear" }
    END { print text }'
}

table() {
  echo "| Requests a second, against \`epoll-level\` | 10 busy of 10,000 | 100, all busy | A connection for each request |"
  echo "|---|--:|--:|--:|"
  for it in threads select poll epoll-edge epoll-oneshot io-uring; do
    echo "| \`$it\` | $(ratio $it idle 10000) | $(ratio $it busy 100) | $(ratio $it churn 100) |"
  done
}

# finding SECTION HEADING
finding() {
  grep -F -m 1 -- "- **$1.** " "$report" | sed "s|\*\*$1\.|**$2.|" || fail "that is not a run of full"
}

findings() {
  finding idle "Idle connections"
  finding busy "Busy connections"
  finding churn "Short connections"
  # This one quotes latencies whatever their verdicts, so those are checked here.
  for it in threads epoll-level:pool epoll-level:chunks; do
    [[ $(column $it experiment part p99_verdict | grep '^head-of-line cpu' | tail -n 1) == *better ]] || return 0
  done
  finding head-of-line/cpu "One slow request"
}

# Of each experiment, the question, the answer and the first figure.
abridged() {
  awk '
    /^## / { section = $0; figures = 0; whole = section ~ /Price list|Host and method/ }
    /^<details>/ { folded = 1 }
    NR > 2 && !folded && section !~ /Findings|Contents|Flags/ && (whole || !figures) && !(blank && !NF) {
      print
      blank = !NF
      if (/^!\[/) { figures++; print ""; blank = 1 }
    }
    /^<\/details>/ { folded = 0 }' "$report"
}

readme=$(table && echo && findings && echo && sed -n 3p "$report")
cd "$repository"
{
  echo "# Results"
  echo
  echo "The report of \`scripts/full.sh\`, abridged by \`scripts/refresh-results.sh\`. [results.csv](results.csv) has every"
  echo "figure with its interval, and [the methodology](methodology.md#reading-the-results) sets them beside what is known."
  echo
  abridged
} >docs/results.md
cp "$scratch/run/summary.csv" docs/results.csv
rm -rf docs/figures
mkdir docs/figures
grep -o 'figures/[^)]*\.svg' docs/results.md | while read -r figure; do cp "$scratch/run/$figure" "docs/$figure"; done

text=$readme awk '
  /<!-- end of findings/ { inside = 0 }
  !inside
  /<!-- findings/ { inside = 1; print ENVIRON["text"] }' README.md >"$scratch/README.md"
cp "$scratch/README.md" README.md
