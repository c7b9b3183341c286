name: CI

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "17 3 * * 1"

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          # The last is the default, and the oldest that we support. .ci/run uses 3.13 for Colab's and the newest packages.
          python-version: |
            3.13
            3.11
      - run: .ci/run
        env:
          ODDL_THOROUGH: ${{ github.event_name == 'schedule' && '1' || '0' }}
