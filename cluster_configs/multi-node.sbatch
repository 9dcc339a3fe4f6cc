#!/bin/bash
#SBATCH --job-name=dindex
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=4
#SBATCH --exclusive
#SBATCH --time=01:00:00
#
# Start a scheduler and one worker per GPU, all over TLS, and run a command beside them:
#
#   sbatch multi-node.sbatch dindex run segment-sum x.zarr ids.zarr -o sums.zarr --cluster multi-node
#
# Submit it from the environment that has dindex, in a folder that every node sees.
set -euo pipefail

DINDEX_CLUSTER_DIR=$(mktemp -d "$PWD/dindex-cluster.XXXXXX")
export DINDEX_CLUSTER_DIR
trap 'kill $(jobs -p) 2>/dev/null; wait; rm -r "$DINDEX_CLUSTER_DIR"' EXIT
cert=$DINDEX_CLUSTER_DIR/cert.pem
key=$DINDEX_CLUSTER_DIR/key.pem
scheduler_file=$DINDEX_CLUSTER_DIR/scheduler.json

# One certificate for every role: whoever can read the key, which is its owner alone, may join.
openssl req -x509 -newkey rsa:2048 -nodes -days 30 -subj /CN=dindex -keyout "$key" -out "$cert"
join=(--scheduler-file "$scheduler_file" --tls-ca-file "$cert" --tls-cert "$cert" --tls-key "$key")

dask scheduler --protocol tls --dashboard-address 127.0.0.1:8787 "${join[@]}" &
srun dask cuda worker --dashboard-address 127.0.0.1:0 "${join[@]}" &
"$@"
