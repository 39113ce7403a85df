#!/usr/bin/env bash
# Makes .venv in the checkout from the pinned versions, or brings it up to date.
#
# usage: env/install.sh [cpu|cuda|rocm]
#   The default is what .venv was made for, else the GPU that is present, else cpu.
#   PYTHON           the interpreter to start from (3.11 or later)
#   TORCH_INDEX_URL  one of PyTorch's own package indexes, for its CPU-only or ROCm build
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

fail() {
    echo "env/install.sh: $1" >&2
    exit 1
}

default_device() {
    if [[ -f .venv/installed ]]; then
        cut -d' ' -f1 .venv/installed
    elif [[ -e /dev/nvidiactl ]]; then
        echo cuda
    elif [[ -e /dev/kfd && -d ${ROCM_PATH:-/opt/rocm} ]]; then
        echo rocm
    else
        echo cpu
    fi
}

install() {
    .venv/bin/python -m pip install --quiet --disable-pip-version-check --no-compile --no-warn-conflicts "$@"
}

device=${1:-$(default_device)}
[[ $device =~ ^(cpu|cuda|rocm)$ ]] || fail "the device is cpu, cuda or rocm, not '$device'"
read -r compiler _ <<<"${CC:-cc}"
command -v "$compiler" >/dev/null || fail "there is no C compiler '$compiler'; install gcc or clang, or set CC"

wanted="$device $(cat env/common.txt "env/$device.txt" pyproject.toml | cksum)"
[[ -f .venv/installed && $(<.venv/installed) == "$wanted" ]] && exit 0

echo "Installing the pinned $device environment in .venv" >&2
if [[ ! -x .venv/bin/pip ]]; then
    python=${PYTHON:-python3}
    "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' ||
        fail "Python 3.11 or later is needed; set PYTHON to one"
    "$python" -m venv .venv
fi
if [[ $device == rocm ]]; then
    TORCH_INDEX_URL=${TORCH_INDEX_URL:-https://download.pytorch.org/whl/rocm7.2}
fi

# common.txt lists the dependencies that are wanted. OpenVINO's telemetry package is not among them.
install --no-deps --requirement env/common.txt
if [[ -n ${TORCH_INDEX_URL:-} ]]; then
    install --constraint env/common.txt --index-url "$TORCH_INDEX_URL" "$(grep '^torch==' "env/$device.txt")"
fi
install --constraint env/common.txt --requirement "env/$device.txt"
install --no-deps --editable .
# Each job is a new process, so bytecode matters, and pip would make it on one core. Some files are not meant to compile.
.venv/bin/python -m compileall -qq -j 0 -x '/(tests?|testing/_internal|transformers/models)/' .venv/lib || true
echo "$wanted" >.venv/installed
