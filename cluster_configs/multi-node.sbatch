#!/bin/bash
#SBATCH --job-name=dindex
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=4
#SBATCH --exclusive
#SBATCH --mem=0
#SBATCH --time=01:00:00
#
# Start a scheduler and one worker per GPU, all over TLS, and run a command beside them:
#
#   sbatch multi-node.sbatch dindex run segment-sum x.zarr ids.zarr -o sums.zarr --cluster multi-node
#
# Submit it from the environment that has dindex, in a folder that every node sees.
set -euo pipefail

clean_up() {
    set +e
    trap '' HUP INT TERM
    # The key goes first: Slurm may kill this script while it waits.
    rm -rf "$DINDEX_CLUSTER_DIR"
    kill $(jobs -p) 2>/dev/null
    wait
}

# How many workers `--cluster multi-node` waits for. Slurm may put a GPU's type first, as in a100:4.
gpus=${SLURM_GPUS_PER_NODE:-${SLURM_GPUS_ON_NODE:-1}}
export DINDEX_WORKERS=${DINDEX_WORKERS:-$((${SLURM_JOB_NUM_NODES:-1} * ${gpus##*:}))}

DINDEX_CLUSTER_DIR=$(mktemp -d "$PWD/dindex-cluster.XXXXXX")
export DINDEX_CLUSTER_DIR
trap clean_up EXIT
cert=$DINDEX_CLUSTER_DIR/cert.pem
key=$DINDEX_CLUSTER_DIR/key.pem
scheduler_file=$DINDEX_CLUSTER_DIR/scheduler.json

# One certificate for every role: whoever can read the key, which is its owner alone, may join.
openssl req -x509 -newkey rsa:2048 -nodes -days 30 -subj /CN=dindex -keyout "$key" -out "$cert"
join=(--scheduler-file "$scheduler_file" --tls-ca-file "$cert" --tls-cert "$cert" --tls-key "$key")

dask scheduler --protocol tls --dashboard-address 127.0.0.1:8787 "${join[@]}" &
# Spilling frees memory only if CuPy and RMM share one allocator. Running tasks need the other 40%.
spill=(--rmm-async --set-rmm-allocator-for-libs cupy --device-memory-limit 0.6)
srun dask cuda worker --dashboard-address 127.0.0.1:0 "${spill[@]}" "${join[@]}" &
"$@"
