#!/usr/bin/env bash
# Installs the pinned environment and runs Snakemake. Without a target it makes figure11.
#
# usage: scripts/reproduce.sh [TARGET...] [SNAKEMAKE OPTION...]
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
env/install.sh
PATH=$PWD/.venv/bin:$PATH exec python -m snakemake "$@"
