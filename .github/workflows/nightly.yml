name: Nightly

on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  scenarios:
    runs-on: ubuntu-24.04
    timeout-minutes: 240
    strategy:
      fail-fast: false
      matrix:
        provider: [embedded, kind]
        shard: [1, 2, 3, 4, 5, 6, 7, 8]
    steps:
      - uses: actions/checkout@v4
      - uses: ./.github/actions/set-up
        with:
          provider: ${{ matrix.provider }}
      - name: Add Spark's spark-submit
        run: |
          pip install --quiet --no-deps --target "$RUNNER_TEMP/spark" pyspark==4.1.1
          queueproof artifacts add spark-4.1.1 --root "$RUNNER_TEMP/spark/pyspark" --label "pyspark 4.1.1"
      - name: Add the training operator, from the image that its manifests name
        run: |
          git clone --quiet --depth 1 --branch v1.9.3 https://github.com/kubeflow/trainer "$RUNNER_TEMP/training"
          manifests=$RUNNER_TEMP/training/manifests/overlays/standalone
          image=$(kubectl kustomize "$manifests" | awk '$1 == "image:" && /training-operator/ { print $2 }')
          docker cp "$(docker create "$image"):/manager" "$RUNNER_TEMP/manager"
          queueproof artifacts add training-1.9.3 --binary "$RUNNER_TEMP/manager" --chart "$manifests" --label "$image"
      # Not --require-pinned, as those two have no pin. Every other subject is in the store as published.
      - run: queueproof run '*' --provider ${{ matrix.provider }} --shard ${{ matrix.shard }}/8 --out run
      - if: always()
        uses: actions/upload-artifact@v4
        with:
          name: junit-${{ matrix.provider }}-${{ matrix.shard }}
          path: run/junit.xml
          if-no-files-found: error
      - if: always()
        uses: actions/upload-artifact@v4
        with:
          name: run-${{ matrix.provider }}-${{ matrix.shard }}
          # Logs are as their programs wrote them, and cannot be masked.
          path: |
            run
            !run/*/logs
          retention-days: 14

  sweep:
    runs-on: ubuntu-24.04
    timeout-minutes: 350
    strategy:
      fail-fast: false
      matrix:
        share: [1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20]
    steps:
      - uses: actions/checkout@v4
      - uses: ./.github/actions/set-up
        with:
          provider: embedded
      - run: cargo test --release --locked --test upgrade -- --ignored --nocapture sweep_share
        env:
          QUEUEPROOF_SWEEP: ${{ matrix.share }}/20
          QUEUEPROOF_CLUSTERS: 4
      - if: matrix.share == 1
        run: cargo test --release --locked --test upgrade -- --ignored --nocapture sweep_in_a_row
      - if: failure()
        uses: actions/upload-artifact@v4
        with:
          name: sweep-${{ matrix.share }}
          path: |
            target/tmp/sweep
            !target/tmp/sweep/*/logs
          retention-days: 14

  explore:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2, 3, 4, 5]
        include:
          - {shard: 1, releases: --release 0.20.3}
          - {shard: 2, releases: --release 0.20.3}
          - {shard: 3, releases: --release 0.20.3}
          - {shard: 4, releases: --release 0.18.1 --to 0.20.3}
          - {shard: 5, releases: --release 0.18.1 --against 0.20.3}
    steps:
      - uses: actions/checkout@v4
      - uses: ./.github/actions/set-up
        with:
          provider: embedded
      # Each night and each shard has a seed of its own, which a second attempt repeats.
      - run: >-
          queueproof explore ${{ matrix.releases }} --seed ${{ github.run_number }}${{ matrix.shard }}
          --duration 1800 --require-pinned --out found
      - if: always()
        uses: actions/upload-artifact@v4
        with:
          name: explore-${{ matrix.shard }}
          path: |
            found
            !found/clusters
          retention-days: 14
