# A dask_cuda.LocalCUDACluster on the first visible GPU.
type: cuda
n_workers: 1
