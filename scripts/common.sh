# shellcheck shell=bash
# Helpers for the scripts of packaging, fuzzing and the lab.

scripts=$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")

# shellcheck disable=SC2034 # the scripts that source this file read it
if ((EUID == 0)); then
  cache=${NODEREG_LAB_CACHE:-/var/cache/nodereg-lab}
else
  cache=${NODEREG_LAB_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/nodereg-lab}
fi

die() {
  printf '%s\n' "${0##*/}: $1" "${@:2}" >&2
  exit 1
}

have() { command -v "$1" >/dev/null; }

as_root() {
  if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

install_tools() { "$scripts/install-tools" "$@"; }

conda_install() { # DIRECTORY PACKAGE...
  have micromamba || die "micromamba is needed to install ${*:2}." \
    "It is a single binary: see https://mamba.readthedocs.io/en/latest/installation/micromamba-installation.html"
  micromamba create --quiet --yes --prefix "$1" --channel conda-forge "${@:2}"
}

tool() { "$scripts/tool" "$1"; }

crate_version() { awk -F'"' '/^version = / { print $2; exit }' "$scripts/../Cargo.toml"; }

# Without `rustup target add`, the standard library is built from its source, by the same version of Rust.
use_rust_for() { # ARCH
  local version
  [[ -d $(rustc --print target-libdir --target "$1-unknown-linux-gnu") ]] && return
  version=$(rustc --version | cut -d ' ' -f 2)
  [[ -x $cache/rust-$version/bin/rustc ]] || conda_install "$cache/rust-$version" "rust=$version" "rust-src=$version" >&2
  export PATH=$cache/rust-$version/bin:$PATH RUSTC_BOOTSTRAP=1 CARGO_UNSTABLE_BUILD_STD=std,panic_abort
  # Its build scripts would otherwise replace those of the usual toolchain, back and forth.
  export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-${scripts%/*}/target}/$1
}
