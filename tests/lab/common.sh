# shellcheck shell=bash
# Settings and helpers that the lab's scripts share. docs/development.md describes the lab.

lab=$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")
# shellcheck source=../../scripts/common.sh
. "$lab/../../scripts/common.sh"

default_version=${NODEREG_KUBERNETES:-1.34.3}
PATH=$cache/kind/bin:$PATH
# shellcheck disable=SC2034 # the scripts under vm/ read them
guests=$cache/guests hypervisor_image=nodereg-hypervisor

uses_stock_images() { [[ -n ${NODEREG_NODE_IMAGE:-} ]]; }

node_image() { # [VERSION]
  echo "${NODEREG_NODE_IMAGE:-kind-node-local}:v${1:-$default_version}"
}

have_image() { docker image inspect "$1" >/dev/null 2>&1; }

# Labels a local image with what it was built from, so that a change there rebuilds it.
recipe_digest() {
  (cd "$lab" && find Dockerfile build-node-image etcd node -type f | LC_ALL=C sort | xargs sha256sum | sha256sum | cut -c -16)
}

is_up_to_date() { [[ -n $(docker images --quiet --filter "label=recipe=$(recipe_digest)" "$1") ]]; }

apt_sources=/etc/apt/sources.list.d/debian.sources

debian() { # SUITE MMDEBSTRAP_OPTION...: prints a tar file of Debian
  install_tools mmdebstrap
  if [[ -f $apt_sources ]]; then # this machine's own mirror
    awk -v RS= 'NR == 1' "$apt_sources" | sed "s/^Suites:.*/Suites: $1/" |
      as_root mmdebstrap --quiet --format=tar "${@:2}" "$1" - -
  elif [[ -e /usr/share/keyrings/debian-archive-keyring.gpg ]]; then
    as_root mmdebstrap --quiet --format=tar "${@:2}" "$1" - </dev/null
  else
    die "Debian's signing keys are missing: install debian-archive-keyring"
  fi
}

lacks_cap_sys_resource() {
  local bounding
  bounding=$(awk '$1 == "CapBnd:" { print $2 }' /proc/self/status)
  (((16#$bounding >> 24 & 1) == 0))
}

if lacks_cap_sys_resource && have docker; then PATH=$lab/shim:$PATH; fi
