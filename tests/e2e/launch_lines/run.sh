#!/bin/bash
# Plays generated launch lines under torchrun and trainit-torchrun, and prints where they differ.
#   run.sh BINARY FIRST_SEED COUNT
# It needs root, and the PyTorch that ../install.sh installs.
set -euo pipefail
binary=$(realpath "$1")
python=${TRAINIT_E2E_HOME:-/var/tmp/trainit-e2e}/torch/bin/python
cd "$(dirname "$0")/.."
# Nothing that a launcher leaves behind outlives these namespaces.
exec unshare --pid --fork --kill-child --mount-proc --net \
    "$python" -B -m launch_lines.compare "$binary" "$2" "$3"
