#!/usr/bin/env bash
# Replaces the repository's reference results for a device with those of the last full run.
#
# usage: scripts/save_reference.sh [cpu|cuda|rocm]
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

device=${1:-cpu}
if [[ ! $device =~ ^(cpu|cuda|rocm)$ || ! -f results/$device/figure11.png ]]; then
    echo "There is no results/$device/figure11.png: run scripts/reproduce.sh all first." >&2
    exit 1
fi
mkdir -p results/reference
copy=$(mktemp -d "results/.reference.XXXXXX")
cp -R "results/$device" "$copy/new"
.venv/bin/python -m harness effort --config "device=$device" >"$copy/new/effort.txt"
find "$copy" -type f \( -name '.*' -o -name '*.pdf' -o -name '*.tex' -o -name '*.html' \) -delete
rm -rf "results/reference/$device"
mv "$copy/new" "results/reference/$device"
rmdir "$copy"
