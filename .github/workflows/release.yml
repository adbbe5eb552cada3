name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  build:
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 45
    strategy:
      matrix:
        include:
          # The oldest runners, since a program needs the C library that it was built with.
          - { runner: ubuntu-22.04, flags: "" }
          - { runner: ubuntu-22.04-arm, flags: "" }
          - { runner: macos-15, flags: --no-default-features }
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      - run: .ci/package ${{ matrix.flags }}
      - name: Check that the tag is the program's version
        run: test "$(target/release/queueproof --version)" = "queueproof ${GITHUB_REF_NAME#v}"
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.runner }}
          path: target/queueproof-*.tar.gz

  publish:
    needs: build
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      - env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: |
          sha256sum -- *.tar.gz >SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --verify-tag --notes "See CHANGELOG.md." -- *.tar.gz SHA256SUMS
