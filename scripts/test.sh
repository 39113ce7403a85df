#!/usr/bin/env bash
# Installs the pinned environment and runs the tests. `-m slow` selects the long ones.
#
# usage: scripts/test.sh [PYTEST OPTION...]
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
env/install.sh
PATH=$PWD/.venv/bin:$PATH exec python -m pytest "$@"
