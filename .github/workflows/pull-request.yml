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
