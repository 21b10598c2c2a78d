#!/usr/bin/env bash
# Installs what the tests need into .venv and runs them. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/.."

scripts/install.sh test
.venv/bin/python -m pytest --quiet --numprocesses=auto --maxprocesses=8 --dist=loadfile "$@"
