#!/usr/bin/env bash
# The control plane's part in a CA rotation, after
# https://kubernetes.io/docs/tasks/tls/manual-rotation-of-ca-certificates/
#
# usage: rotate-ca.sh trust-both | reissue | drop-old
set -euo pipefail
cd /etc/kubernetes/pki

trust() { # CERTIFICATE...: the first is the one with which kubeadm signs
  cat "$@" >ca.crt
  sed -i "s|certificate-authority-data:.*|certificate-authority-data: $(base64 -w 0 ca.crt)|" ../*.conf
}

restart() {
  local name id
  for name in kube-{apiserver,controller-manager,scheduler}; do
    for id in $(ctr -n k8s.io containers ls --quiet "labels.\"io.kubernetes.container.name\"==$name"); do
      ctr -n k8s.io tasks kill --signal KILL "$id" 2>/dev/null || true # it may have ended long ago
    done
  done
  while [[ -n $(ss -Hltn sport = 6443) ]]; do sleep 0.1; done
  systemctl start kubelet
  until kubectl get --raw /readyz >/dev/null 2>&1; do sleep 0.5; done
}

# The token's signature goes with the old text, and its return shows that the controller manager works.
publish() {
  kubectl -n kube-public get configmap cluster-info -o 'jsonpath={.data.kubeconfig}' |
    sed "s|certificate-authority-data:.*|certificate-authority-data: $(base64 -w 0 ca.crt)|" >/run/cluster-info
  kubectl -n kube-public create configmap cluster-info --from-file kubeconfig=/run/cluster-info \
    --dry-run=client -o yaml | kubectl replace -f -
  until [[ $(kubectl -n kube-public get configmap cluster-info -o yaml) == *jws-kubeconfig* ]]; do sleep 0.5; done
}

# A kubelet that has just started has no back-off for the pods that it finds dead.
systemctl stop kubelet
case $1 in
trust-both)
  mv ca.crt old.crt
  openssl req -x509 -nodes -newkey rsa:2048 -days 3650 -subj /CN=kubernetes -keyout ca.key -out new.crt \
    -addext keyUsage=critical,digitalSignature,keyEncipherment,keyCertSign
  trust new.crt old.crt
  # The signer takes no bundle. Without an election, a restart need not outwait the old lease.
  sed -i -e '/--cluster-signing-cert-file/s/ca\.crt/new.crt/' -e 's/--leader-elect=true/--leader-elect=false/' \
    ../manifests/kube-{controller-manager,scheduler}.yaml
  ;;
reissue)
  for name in apiserver apiserver-kubelet-client {admin,super-admin,controller-manager,scheduler}.conf; do
    kubeadm certs renew "$name" --config /kind/kubeadm.conf
  done
  openssl req -x509 -nodes -newkey rsa:2048 -days 365 -subj "/O=system:nodes/CN=system:node:$HOSTNAME" \
    -addext basicConstraints=CA:FALSE -addext extendedKeyUsage=clientAuth -CA new.crt -CAkey ca.key \
    -keyout /run/node.key -out /run/node.crt
  cat /run/node.{crt,key} >/var/lib/kubelet/pki/kubelet-client-current.pem
  trust new.crt old.crt
  ;;
drop-old)
  trust new.crt
  ;;
esac
restart
publish
