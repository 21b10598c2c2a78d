#!/usr/bin/env bash
# Installs gpukern into .venv and computes a mismatch kernel matrix, on the GPU if there is one.
# example.fa is generated: 200 random sequences of 100 bp, the first 100 with TGACGTCATTGC planted in them.
set -euo pipefail
cd "$(dirname "$0")/.."

scripts/install.sh
device=$(nvidia-smi &>/dev/null && echo cuda || echo cpu)
set -x
.venv/bin/gpukern matrix scripts/example.fa -k 8 -m 1 -o example.npy --device "$device"
