#!/usr/bin/env bash
# Installs the checkout into .venv, with the extras given as arguments, and with CuPy if there is a GPU.
set -euo pipefail
cd "$(dirname "$0")/.."

extras=("$@")
cuda=$(nvidia-smi 2>/dev/null | sed -n 's/.*CUDA Version: \([0-9]*\).*/\1/p' || true)
if [[ -n $cuda ]]; then
    extras+=("cuda$((cuda > 12 ? 13 : 12))")
fi
[[ -d .venv ]] || "${PYTHON:-python3}" -m venv .venv
.venv/bin/python -m pip install --quiet --editable ".$(IFS=,; echo "${extras[*]:+[${extras[*]}]}")"
