# A dask_cuda.LocalCUDACluster with one worker per visible GPU. Any other key is passed to it.
# Unless a key says otherwise, CuPy and RMM share one pool, and chunks spill to host memory once
# they fill 60% of a GPU's free memory. Chunks go directly from GPU to GPU, by CUDA IPC. For example:
#   device_memory_limit: 20 GiB
type: cuda
