name: CI

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

env:
  CARGO_INCREMENTAL: "0"
  # The crate's rust-version. A newer clippy would bring new lints unasked.
  RUSTUP_TOOLCHAIN: "1.95"

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    env:
      NODEREG_NODE_IMAGE: kindest/node
      # A debug build would need the runner's glibc, which is newer than the node images'.
      NODEREG_BIN: ${{ github.workspace }}/target/package/nodereg
    steps:
      - uses: actions/checkout@v5
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - name: Install Rust
        run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --component clippy,rustfmt
      # Every host runs its own systemd and kubelet, and together they exhaust the default.
      - name: Raise the inotify limits
        run: sudo sysctl fs.inotify.max_user_instances=1024 fs.inotify.max_user_watches=1048576
      - run: packaging/build
      - run: make test

  packages:
    name: packages (${{ matrix.arch }})
    strategy:
      fail-fast: false
      matrix:
        include:
          - { arch: amd64, runner: ubuntu-24.04 }
          - { arch: arm64, runner: ubuntu-24.04-arm }
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - name: Install Rust
        run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - run: packaging/build
      - run: packaging/lint target/*.deb target/*.rpm
      - uses: actions/upload-artifact@v4
        with:
          name: nodereg-${{ matrix.arch }}
          path: |
            target/*.deb
            target/*.rpm
          if-no-files-found: error
