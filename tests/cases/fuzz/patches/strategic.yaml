featureGates: {$patch: replace, NodeSwap: false}
logging: {$patch: delete}
registerWithTaints: [{key: a, value: b, effect: NoSchedule}]
---
clusterDNS: null
