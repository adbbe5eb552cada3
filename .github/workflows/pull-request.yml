name: Pull request

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  checks:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - uses: ./.github/actions/set-up
      - run: .ci/run

  macos:
    runs-on: macos-15
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      - uses: Swatinem/rust-cache@v2
      - run: cargo build --locked --package queueproof --no-default-features
      - run: target/debug/queueproof check fixtures/recordings/upgrade-5.1
      - run: target/debug/queueproof diff examples/queues.yaml examples/queues.yaml

  path:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        path: [upgrade-5.1, upgrade-5.2.0, upgrade-5.2.1, upgrade-direct-0.19, fresh-install]
        provider: [embedded, kind]
    steps:
      - uses: actions/checkout@v4
      - uses: ./.github/actions/set-up
        with:
          provider: ${{ matrix.provider }}
      - run: queueproof run ${{ matrix.path }} --provider ${{ matrix.provider }} --require-pinned --out run
      - if: always()
        uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.path }}-${{ matrix.provider }}
          # Logs are as their programs wrote them, and cannot be masked.
          path: |
            run
            !run/*/logs
