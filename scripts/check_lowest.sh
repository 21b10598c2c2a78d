#!/usr/bin/env bash
# Runs the quick start's command, and the tests that lean most on other libraries, on the lowest versions of the
# dependencies that pyproject.toml allows. Arguments replace the choice of tests.
set -euo pipefail
cd "$(dirname "$0")/.."
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

grep -oE '"[A-Za-z-]+>=[0-9.]+[";]' pyproject.toml | tr -d '";' | sed 's/>=/==/' >"$scratch/lowest.txt"
"${PYTHON:-python3}" -m venv "$scratch/venv"
"$scratch/venv/bin/python" -m pip install --quiet --no-compile --constraint "$scratch/lowest.txt" --editable ".[test]"

"$scratch/venv/bin/gpukern" matrix scripts/example.fa -k 8 -m 1 -o "$scratch/example.npy" --device cpu
(($#)) || set -- tests/test_docs.py tests/formats/test_saving.py tests/process tests/jobs/test_disk.py \
    tests/hmm/plain/test_profiles.py
"$scratch/venv/bin/python" -m pytest --quiet --numprocesses=auto --maxprocesses=8 --dist=loadfile \
    --devices=cpu --every-package "$@"
