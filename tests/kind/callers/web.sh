#!/usr/bin/env bash
# Serves one HTTP request on stdin and stdout, and appends its path to /srv/requests.
# /private wants the user and password in /srv/account; /to/URL redirects there.
set -euo pipefail

read -r _ path _
account=
while IFS=$' \r' read -r name scheme value && [[ -n $name ]]; do
  [[ ${name,,} != authorization: || $scheme != Basic ]] || account=$(base64 -d <<<"$value")
done
echo "$path" >>/srv/requests

reply() { # STATUS BODY [HEADER]
  printf '%s\r\n' "HTTP/1.1 $1" 'Connection: close' "Content-Length: ${#2}" "${@:3}" ''
  printf %s "$2"
}

if [[ $path == /to/* ]]; then
  reply '302 Found' '' "Location: ${path#/to/}"
elif [[ $path == /loop ]]; then
  reply '302 Found' '' 'Location: /loop'
elif [[ $path == /private && $account != "$(</srv/account)" ]]; then
  reply '401 Unauthorized' ''
else
  reply '200 OK' "$(</srv/discovery.conf)"
fi
