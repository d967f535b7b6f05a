# packaging/build lays out the files and defines tree, package_version, packager and release_date.

# The files are final: no stripping, compressing or splitting off of debug information.
%global __os_install_post %{nil}
%global debug_package %{nil}
%global _build_id_links none
%global _buildhost localhost
%global use_source_date_epoch_as_buildtime 1
%global clamp_mtime_to_source_date_epoch 1

Name:     nodereg
Version:  %{package_version}
Release:  1
Summary:  Kubernetes node registration agent
License:  Apache-2.0 AND BSD-3-Clause AND ISC AND MIT AND Unicode-3.0 AND Zlib
Group:    System/Management
# The guard runs under timeout(1).
Requires: coreutils

%description
nodereg joins a Linux host to a kubeadm cluster. It takes the arguments and
files of kubeadm join. Its daemon then keeps the kubelet's files and the
Node's labels in line with the host's configuration.

%install
cp -a "%{tree}/." "%{buildroot}"

# The scripts spell out what systemd's macros do: those expand to helpers that differ between distributions.
# The kubelet is left running: the guard takes effect at its next start.
%post
if [ "$1" -eq 1 ] && command -v systemctl >/dev/null; then
  systemctl --no-reload preset nodereg.service || :
fi
if [ -d /run/systemd/system ]; then
  systemctl daemon-reload || :
fi

%preun
if [ "$1" -eq 0 ] && command -v systemctl >/dev/null; then
  systemctl --no-reload disable nodereg.service nodereg-controller.service || :
  if [ -d /run/systemd/system ]; then
    systemctl stop nodereg.service nodereg-controller.service || :
    # A half-made change is undone now, because no guard will be there to do it.
    nodereg guard || :
  fi
fi

%postun
if [ -d /run/systemd/system ]; then
  systemctl daemon-reload || :
  if [ "$1" -ge 1 ]; then
    systemctl try-restart nodereg.service nodereg-controller.service || :
  fi
fi

%files
/usr/bin/nodereg
%dir /etc/nodereg
%dir /etc/nodereg/conf.d
/usr/lib/systemd/system/nodereg.service
/usr/lib/systemd/system/nodereg-controller.service
/usr/lib/systemd/system/nodereg-keep-kubelet@.service
/usr/lib/systemd/system/kubelet.service.d
/usr/share/bash-completion
/usr/share/fish
/usr/share/nodereg
/usr/share/zsh
%doc /usr/share/man/man1/*
%doc /usr/share/doc/nodereg
%license /usr/share/licenses/nodereg

%changelog
* %{release_date} %{packager} - %{version}-1
- Release %{version}.
