#!/bin/bash
# Plants one small fault at a time in the supervisor and the link, and asks whether the unit tests
# notice it. All of them take hours, so SAMPLE=N tries every Nth, beginning with number FIRST.
# Arguments go to cargo-mutants. target/mutants.out/missed.txt lists the faults that went unnoticed.
set -euo pipefail
cd "$(dirname "$0")/.."

# The share of the mutants that compile which the tests must catch.
target_percent=90
tools=${TRAINIT_E2E_HOME:-/var/tmp/trainit-e2e}/cargo-mutants
results=target/mutants.out

PATH=$PATH:$tools/bin
if ! command -v cargo-mutants >/dev/null; then
    cargo install --debug --locked --root "$tools" cargo-mutants
fi

# Statuses 2 and 3 say only that a mutant was missed, or made a test run for ever.
status=0
FAIL_FAST=1 cargo mutants --shard "${FIRST:-0}/${SAMPLE:-1}" "$@" || status=$?
case $status in
    0 | 2 | 3) ;;
    *) exit "$status" ;;
esac

caught=$(cat "$results/caught.txt" "$results/timeout.txt" | wc -l)
viable=$((caught + $(wc -l <"$results/missed.txt")))
echo "caught $caught of $viable viable mutants; the target is $target_percent%"
[ "$viable" -gt 0 ] && [ $((100 * caught)) -ge $((target_percent * viable)) ]
