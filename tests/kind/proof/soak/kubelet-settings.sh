#!/usr/bin/env bash
# Prints each field and each flag that the kubelet on PATH has. Nothing lists the fields, so it is
# offered every JSON key in its own binary, and it names those that it does not know.
set -euo pipefail
export LC_ALL=C
config=$(mktemp)

known() { # KEY...
  local unknown half=$(($# / 2))
  { printf 'apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\n'; printf '"%s": null\n' "$@"; } >"$config"
  unknown=$(kubelet --config "$config" --max-pods=-1 2>&1 | grep -oP 'unknown field \\*"\K\w+' | sort -u || true)
  if [[ -n $unknown ]] || ((half == 0)); then
    comm -23 <(printf '%s\n' "$@") <(echo "$unknown")
  else # A field that cannot be null hides the answer for the others.
    known "${@:1:half}"
    known "${@:half+1}"
  fi
}

mapfile -t keys < <(grep -aoP 'json:"\K[a-zA-Z][a-zA-Z0-9]*(?=[,"])' "$(command -v kubelet)" | sort -u | grep -vx 'kind\|apiVersion')
# It names at most a hundred at a time.
for ((first = 0; first < ${#keys[@]}; first += 90)); do known "${keys[@]:first:90}"; done
kubelet --help | grep -oP '^ +(-., )?\K--[a-z0-9-]+' | sort -u
