#!/usr/bin/env bash
# Install the committed project into a new environment outside the clone, and use it there.
# Usage: tests/check_install.sh wheel|git
set -euo pipefail
clone=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'jobs -p | xargs -r kill; rm -rf "$work"' EXIT
cd "$work"
unset PYTHONPATH
"${PYTHON:-python3}" -m venv env

case "${1:-}" in
wheel)
    git clone --quiet "$clone" source
    env/bin/pip wheel --quiet --no-deps --wheel-dir dist ./source
    rm -rf source
    package=$(echo dist/*.whl)
    ;;
git) package="git+file://$clone" ;;
*) echo "Usage: $0 wheel|git" >&2 && exit 2 ;;
esac
env/bin/pip install --quiet --constraint "$clone/constraints.txt" "$package"
ls env/lib/*/site-packages/{workbench,probes}/py.typed

env/bin/workbench audit demo --limit 120 --set max_steps=10 --no-constant --out audit
env/bin/workbench parametric demo --limit 5 --top-k 1 --set steps=1 --hypernetwork-steps 0 \
    --stress none --max-new-tokens 4 --out parametric
ls {audit,parametric}/{report.html,summary.json}

port=$(env/bin/python -c "import socket; s = socket.socket(); s.bind(('127.0.0.1', 0)); print(s.getsockname()[1])")
JUPYTER_TOKEN=$(env/bin/python -c "import secrets; print(secrets.token_hex())")
export JUPYTER_TOKEN JUPYTER_RUNTIME_DIR="$work/jupyter"
env/bin/workbench lab --no-browser --port "$port" 2>lab.log &
curl --silent --show-error --fail --retry 60 --retry-delay 1 --retry-connrefused --noproxy '*' \
    --header "Authorization: token $JUPYTER_TOKEN" "http://127.0.0.1:$port/api/contents" 2>>lab.log |
    grep -o '"name": "01-[^"]*"' || { cat lab.log && exit 1; }
# These two notebooks use the explorers and the export, and so all of the package's data files.
PATH="$work/env/bin:$PATH" jupyter execute workbench-course/notebooks/{01,09}-*.ipynb
ls workbench-course/notebooks/figures/effects.pdf
echo "The $1 install works."
