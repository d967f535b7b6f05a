#!/usr/bin/env bash
# Serves one HTTP CONNECT request on stdin and stdout, and appends its target to LOG.
#
# usage: proxy.sh LOG
set -euo pipefail

read -r _ target _
while read -r header && [[ $header != $'\r' ]]; do :; done
echo "$target" >>"$1"

exec 3<>"/dev/tcp/${target%:*}/${target##*:}"
printf 'HTTP/1.1 200 OK\r\n\r\n'
cat <&3 &
cat >&3
kill $!
