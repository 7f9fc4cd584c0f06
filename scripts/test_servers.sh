#!/usr/bin/env bash
# Installs Ollama and LiteLLM in the cache folder, and tests lurus against them. Needs micromamba.
set -euo pipefail
cd "$(dirname "$0")/.."

tools="${XDG_CACHE_HOME:-$HOME/.cache}/lurus-ci"
export LURUS_TEST_OLLAMA="${LURUS_TEST_OLLAMA:-$tools/ollama/bin/ollama}"
export LURUS_TEST_LITELLM="${LURUS_TEST_LITELLM:-$tools/litellm/bin/litellm}"

[ -x "$LURUS_TEST_OLLAMA" ] || micromamba create -q -y -p "$tools/ollama" -c conda-forge 'ollama=*=cpu*'
if [ ! -x "$LURUS_TEST_LITELLM" ]; then
    uv venv --quiet --no-config --clear "$tools/litellm"
    uv pip install --quiet --directory "$tools" --python "$tools/litellm" 'litellm[proxy]'
fi
uv run --all-extras pytest -n0 tests/models/test_real_servers.py "$@"
