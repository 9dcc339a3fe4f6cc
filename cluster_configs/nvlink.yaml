# As multi-gpu, but chunks move between GPUs over NVLink instead of through the host.
# Needs distributed-ucxx-cu12 or distributed-ucxx-cu13.
# UCX accepts connections on every interface and has no TLS: use it on a trusted network only.
type: cuda
protocol: ucx
enable_tcp_over_ucx: true
enable_nvlink: true
rmm_pool_size: 0.5
rmm_maximum_pool_size: 0.9
rmm_allocator_external_lib_list: [cupy]
device_memory_limit: 0.6
