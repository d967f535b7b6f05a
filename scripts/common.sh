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
