# As multi-gpu, but UCX carries every message, and moves chunks between GPUs over NVLink.
# Needs the extra ucx12 or ucx13.
# UCX accepts connections on every interface and has no TLS: use it on a trusted network only.
type: cuda
protocol: ucx
enable_tcp_over_ucx: true
enable_nvlink: true
