#!/usr/bin/env bash
# Usage: races.sh TREE [PARKINGS]
# Runs lanes, parking and wake-ups under ThreadSanitizer until kernels have parked that many times
# in all: with each kind of dispatch loop, for one caller at a time and for several. Half as many
# callers then come and go under each kernel while it never stops.
set -euo pipefail

tree=$1 parkings=${2:-300}
export TSAN_OPTIONS=halt_on_error=1${TSAN_OPTIONS:+:$TSAN_OPTIONS}

# ThreadSanitizer cannot place its memory under the widest address randomisation.
run() {
    setarch --addr-no-randomize "$tree/tests/lanes/ringd-races" "$@"
}

# Only a lone caller can show a lost wake-up, and company seldom lets a kernel park.
for kernel in probe probe_batches; do
    run "$kernel" 1 $((parkings / 2))
    run "$kernel" 3 $((parkings / 100 + 10))
    run "$kernel" 3 $((parkings / 2)) churn
done
