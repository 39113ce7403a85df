#!/usr/bin/env bash
# Adds the GPU makers' compilers to .venv, so that GPU code builds on a machine without a GPU.
#
# usage: env/gpu_compilers.sh [cuda] [rocm]    (both by default; run env/install.sh first)
#   cuda  NVRTC and its bindings from PyPI, about 250 MB
#   rocm  hiprtc from conda-forge, about 500 MB, unless ROCm is installed. This needs micromamba, mamba or conda.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

fail() {
    echo "env/gpu_compilers.sh: $1" >&2
    exit 1
}

# A PyTorch for the GPU brings its own versions, which must stay.
install_missing() {
    for pin; do
        .venv/bin/python -m pip show --quiet "${pin%%==*}" 2>/dev/null ||
            .venv/bin/python -m pip install --quiet --disable-pip-version-check --no-compile --no-deps "$pin"
    done
}

install_hiprtc() {
    for root in "${ROCM_PATH:-/opt/rocm}" .venv/rocm; do
        [[ -e $root/lib/libhiprtc.so ]] && return
    done
    conda=$(command -v micromamba mamba conda | head -n 1) || true
    [[ -n $conda ]] || fail "install ROCm and set ROCM_PATH, or install micromamba to fetch hiprtc from conda-forge"
    "$conda" create --yes --quiet --prefix "$PWD/.venv/rocm" --override-channels --channel conda-forge hip-runtime-amd=6.3.3
}

[[ -x .venv/bin/python ]] || fail "there is no .venv; run env/install.sh"
(($#)) || set -- cuda rocm
for target; do
    case $target in
        cuda) install_missing cuda-bindings==13.0.3 cuda-pathfinder==1.10.2 nvidia-cuda-nvrtc==13.0.88 ;;
        rocm) install_missing hip-python==7.2.2.562.43 && install_hiprtc ;;
        *) fail "the target is cuda or rocm, not '$target'" ;;
    esac
    .venv/bin/python -c 'import sys; from spritz.runtime.gpu.compilers import compiler_version as version
print(f"{sys.argv[1]}: {version(sys.argv[1])}")' "$target"
done
