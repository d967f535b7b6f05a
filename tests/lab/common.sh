# shellcheck shell=bash
# Settings and helpers that the lab's scripts share. docs/development.md describes the lab.

lab=$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")
default_version=1.34.3

if ((EUID == 0)); then
  cache=${NODEREG_LAB_CACHE:-/var/cache/nodereg-lab}
else
  cache=${NODEREG_LAB_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/nodereg-lab}
fi
PATH=$cache/kind/bin:$PATH

die() {
  printf '%s\n' "${0##*/}: $1" "${@:2}" >&2
  exit 1
}

have() { command -v "$1" >/dev/null; }

as_root() {
  if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

uses_stock_images() { [[ -n ${NODEREG_NODE_IMAGE:-} ]]; }

node_image() { # [VERSION]
  echo "${NODEREG_NODE_IMAGE:-kind-node-local}:v${1:-$default_version}"
}

have_image() { docker image inspect "$1" >/dev/null 2>&1; }

# Labels a local image with what it was built from, so that a change there rebuilds it.
recipe_digest() {
  (cd "$lab" && find Dockerfile node -type f | LC_ALL=C sort | xargs sha256sum | sha256sum | cut -c -16)
}

conda_install() { # DIRECTORY PACKAGE...
  have micromamba || die "micromamba is needed to install ${*:2}." \
    "It is a single binary: see https://mamba.readthedocs.io/en/latest/installation/micromamba-installation.html" \
    "Or install kind yourself and use stock images: NODEREG_NODE_IMAGE=kindest/node"
  micromamba create --quiet --yes --prefix "$1" --channel conda-forge "${@:2}"
}

lacks_cap_sys_resource() {
  local bounding
  bounding=$(awk '$1 == "CapBnd:" { print $2 }' /proc/self/status)
  (((16#$bounding >> 24 & 1) == 0))
}

if lacks_cap_sys_resource && have docker; then PATH=$lab/shim:$PATH; fi
