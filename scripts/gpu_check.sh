#!/usr/bin/env bash
# Checks and measures Spritz on a machine with a GPU. It needs no network, no Snakemake and no installation.
#
# usage: scripts/gpu_check.sh [STAGE...]    (by default all but pack, in this order)
#   costs     the time of a barrier and of a launch
#   tests     kernels, control flow and random graphs against the interpreter
#   models    the seven models against eager PyTorch, small and at full size
#   sanitize  compute-sanitizer's memcheck, racecheck and synccheck on small cases (CUDA only)
#   batch1    figure11: every peer and Spritz at batch 1
#   batch64   figure14: batch 64 as well, and Base
#   pack      beforehand, on a machine with a network: puts the one package that such hosts lack in build/packages
#
# Each stage ends within STAGE_SECONDS (570). The last two go on where they stopped when they are run again.
# Records go under RESULTS (results), where the workflow finds them. PYTHON names the interpreter.
set -uo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit

python=${PYTHON:-$([[ -x .venv/bin/python ]] && echo .venv/bin/python || echo python3)}
results=${RESULTS:-results}
export PYTHONPATH=$PWD/compiler:$PWD:$PWD/build/packages${PYTHONPATH:+:$PYTHONPATH}

fail() {
    echo "scripts/gpu_check.sh: $1" >&2
    exit 1
}

find_device() {
    "$python" -c 'import platformdirs' 2>/dev/null || fail "platformdirs is missing: run the stage pack where there is a network"
    device=$("$python" -c 'from harness.machine import detect_device; print(detect_device())') || exit
    [[ $device != cpu ]] || fail "there is no GPU here, or $python has no PyTorch for it"
    export SPRITZ_TEST_DEVICE=$device
    mkdir -p "$results/$device/check"
}

within_limit() {
    timeout --signal INT --kill-after 20 $((deadline > SECONDS ? deadline - SECONDS : 1)) "$@"
}

# The tests name an architecture for the emulator's sake. On a device, one of the two is enough.
pytest=("$python" -m pytest -q -p no:cacheprovider)
once=(-k "not gfx and not builds and not read_only_cache")

stage_costs() { within_limit "$python" -m harness.gpu_costs "$device" "$results/$device/check/costs.json"; }
stage_tests() { within_limit "${pytest[@]}" "${once[@]}" tests/targets/test_gpu_*.py tests/runtime/gpu/test_drivers.py; }
stage_models() { within_limit "${pytest[@]}" "${once[@]}" -m "slow or not slow" tests/models/test_gpu_models.py; }
stage_batch1() { within_limit "$python" -m harness run figure11 --config "device=$device" "results=$results"; }
stage_batch64() { within_limit "$python" -m harness run figure14 --config "device=$device" "results=$results"; }

stage_sanitize() {
    if [[ $device != cuda ]] || ! command -v compute-sanitizer; then
        echo "Left out: it needs CUDA's compute-sanitizer."
        return
    fi
    for tool in memcheck racecheck synccheck; do
        within_limit compute-sanitizer --tool "$tool" --error-exitcode 1 --report-api-errors no "${pytest[@]}" \
            -k "any_tiling or random_graph_matches or frees_the_others" tests/targets/test_gpu_*.py || return
    done
}

(($#)) || set -- costs tests models sanitize batch1 batch64
if [[ $* == pack ]]; then
    exec "$python" -m pip install --quiet --upgrade --no-compile --target build/packages "$(grep '^platformdirs==' env/common.txt)"
fi
for stage; do
    declare -F "stage_$stage" >/dev/null || fail "there is no stage '$stage'; see the top of this script"
done

find_device
outcome=0
for stage; do
    echo "== $stage"
    deadline=$((SECONDS + ${STAGE_SECONDS:-570}))
    "stage_$stage" 2>&1 | tee "$results/$device/check/$stage.log"
    case $? in
        0) echo "== $stage passed" ;;
        124 | 137) echo "== $stage ran out of time; run it again" && outcome=1 ;;
        *) echo "== $stage FAILED" && outcome=1 ;;
    esac
done
exit $outcome
