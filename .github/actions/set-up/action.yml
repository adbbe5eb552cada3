name: Set up
description: Installs the toolchain, lets sandboxes start and restores the caches.
inputs:
  provider:
    description: The provider whose tools and subjects go into the store. With none, the store is left alone.
    default: ""
runs:
  using: composite
  steps:
    - shell: bash
      run: |
        rustup toolchain install 1.95 --profile minimal --component clippy,rustfmt
        rustup default 1.95
        sudo apt-get update -qq
        sudo apt-get install -qq bubblewrap
        sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
    - uses: Swatinem/rust-cache@v2
    - if: inputs.provider != ''
      uses: actions/cache@v4
      with:
        path: |
          ~/.cache/queueproof/subjects
          ~/.cache/queueproof/tools
        key: store-${{ runner.arch }}-${{ inputs.provider }}-${{ hashFiles('fixtures/releases.yaml', 'fixtures/tools.yaml') }}
    - if: inputs.provider != ''
      shell: bash
      env:
        QUEUEPROOF_PROVIDER: ${{ inputs.provider }}
      run: |
        cargo install --locked --path harness/cli
        queueproof artifacts fetch tools 0.12.2 0.18.1 0.19.2 0.20.3 kubeflow-2.5.1
