# Each of `fatal` passes a kubelet's validation and then ends it. `harmless` comes as near as it may.
fatal:
  - {kubeReserved: {memory: lots}}
  - {kubeReserved: {memory: -1Gi}}
  - {systemReserved: {gpu: "1"}}
  - {evictionHard: {memory.available: 100MB}}
  - {evictionHard: {memory.available: "0"}}
  - {evictionHard: {memory.free: 100Mi}}
  - {evictionHard: {nodefs.available: 101%}}
  - {evictionSoft: {memory.available: 100Mi}}
  - {evictionSoft: {memory.available: 100Mi}, evictionSoftGracePeriod: {memory.available: "90"}}
  - {evictionMinimumReclaim: {memory.available: 0%}}
  - {containerLogMaxSize: 40MB}
  - {cpuManagerPolicy: static}
harmless:
  kubeReserved: {memory: "0", pid: "100"}
  evictionHard: {memory.available: 100M, nodefs.available: 0%}
  evictionSoft: {memory.available: 0.5%, nodefs.available: 100%}
  evictionSoftGracePeriod: {memory.available: 1m30s}
  evictionMinimumReclaim: {memory.available: "0"}
  containerLogMaxSize: 40M
