# A dask_cuda.LocalCUDACluster on one GPU: of the visible ones, that with the lowest number.
type: cuda
n_workers: 1
