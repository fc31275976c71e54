#!/usr/bin/env bash
# Runs every experiment into results/DATE-full. Run it again on the same day to resume.
# Usage: scripts/full.sh [FLAG of muxbench run]...
source "$(dirname "$0")/common.sh"

build
muxbench run full --out "results/$(date +%F)-full" --resume "$@"
