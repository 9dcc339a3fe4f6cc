# A distributed.LocalCluster on every core. Any other key is passed to it, for example:
#   n_workers: 4
#   threads_per_worker: 2
#   memory_limit: 4 GiB
type: cpu
