#!/usr/bin/env bash
# Runs a command, and prints a line whenever nodereg creates a temporary file or renames one.
#
# usage: show-writes COMMAND...
set -euo pipefail

exec 3>&1
coproc watch {
  exec inotifywait --monitor --event create --event moved_from --include nodereg-tmp \
    /etc/kubernetes{,/pki} /etc/nodereg/conf.d /var/lib/kubelet{,/pki} /var/lib/nodereg 2>&1 >&3
}
watcher=$!
trap 'kill "$watcher"' EXIT
grep --quiet established <&"${watch[0]}"
"$@" >&2
