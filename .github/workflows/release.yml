# It has been linted, and has never run.
name: Release

on:
  push:
    tags: ["v*"]

permissions: {}

env:
  RUSTUP_TOOLCHAIN: "1.95"
  NODEREG_MAINTAINER: ${{ vars.MAINTAINER }}

jobs:
  release:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    permissions:
      contents: write
      id-token: write
      attestations: write
    steps:
      - uses: actions/checkout@93cb6efe18208431cddfb8368fd83d5badbf9bfd # v5.0.1
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@add3a49764cedee8ee24e82dfde87f5bc2914462 # v2.0.7
        with:
          init-shell: none
      - name: Install Rust
        run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --target aarch64-unknown-linux-gnu
      - name: Hold the tag against the version
        run: grep --line-regexp --fixed-strings "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml
      # This compiles first, so that no build script of a dependency runs beside the key.
      - run: make dist
      - name: Sign, if the repository has a key
        env:
          SIGNING_KEY: ${{ secrets.SIGNING_KEY }}
        run: |
          [[ -n $SIGNING_KEY ]] || exit 0
          install -m 600 /dev/stdin "$RUNNER_TEMP/key" <<<"$SIGNING_KEY"
          unset SIGNING_KEY
          make dist KEY="$RUNNER_TEMP/key"
          rm "$RUNNER_TEMP/key"
      - uses: actions/attest-build-provenance@977bb373ede98d70efdf65b84cb5f73e068dcc2a # v3.0.0
        with:
          subject-checksums: target/dist/SHA256SUMS
      - name: Publish
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          rm -r target/dist/repodata
          gh release create "$GITHUB_REF_NAME" --verify-tag --notes-file CHANGELOG.md target/dist/*
