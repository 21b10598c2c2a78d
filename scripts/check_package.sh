#!/usr/bin/env bash
# Installs gpukern outside the checkout, from a wheel and from a git URL, and runs the main job with each.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
python=$checkout/.venv/bin/python
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

"$python" -m build --outdir dist "$checkout" >/dev/null
for source in dist/*.whl "git+file://$checkout"; do
    rm -rf venv K.npy
    "$python" -m venv venv
    venv/bin/python -m pip install --quiet --no-compile "$source"
    venv/bin/gpukern matrix "$checkout/scripts/example.fa" -k 8 -m 1 -o K.npy
    package=$(echo venv/lib/*/site-packages/gpukern)
    diff --recursive "$checkout/kernels_cuda" "$package/kernels_cuda"
    test -s K.npy -a -f "$package/py.typed"
done
echo "The wheel and the git URL both install and run."
