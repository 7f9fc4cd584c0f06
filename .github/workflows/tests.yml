# Untried: this workflow passes actionlint, but has never run on GitHub, nor the tests on a Mac.
name: Tests

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  tests:
    strategy:
      fail-fast: false
      matrix:
        include:
          - {os: macos-15, python: "3.14"}
          - {os: ubuntu-22.04, python: "3.11"}
          - {os: ubuntu-24.04, python: "3.13"}
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: astral-sh/setup-uv@v7
        with:
          python-version: ${{ matrix.python }}
      - uses: actions/setup-node@v6
        with:
          node-version: 22
      - name: Install the programs that the tests use
        run: |
          if [ "$RUNNER_OS" = macOS ]; then
            brew install bash coreutils gnu-sed tmux
          else
            sudo apt-get update -qq
            sudo apt-get install -y -qq fuse3 tmux
          fi
          npm ci --no-audit --no-fund --prefix tests/node
          uv sync --extra otel
      - name: Test
        env:
          # A sandbox that does not work is a failure here, and not a reason to skip.
          LURUS_TEST_REQUIRE_SANDBOX: "1"
        run: uv run --no-sync pytest -m "not real_model"
