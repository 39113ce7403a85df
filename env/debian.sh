#!/usr/bin/env bash
# Installs what Spritz needs from Debian or Ubuntu. torch.compile needs g++ and Python's headers.
set -euo pipefail
apt-get update -qq
DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
    ca-certificates g++ git python3 python3-dev python3-venv
