apiVersion: v2
name: nodereg
description: The resources and the controller of nodereg's node pools. They go into kube-system, whatever the release's namespace.
version: 0.2.0
appVersion: 0.2.0
