# One worker per visible GPU, with a memory pool and spilling. Fractions are of a GPU's memory.
type: cuda
rmm_pool_size: 0.5
rmm_maximum_pool_size: 0.9
rmm_allocator_external_lib_list: [cupy]
# Chunks spill to host memory past this, and from there to disk. The rest is for running tasks.
device_memory_limit: 0.6
