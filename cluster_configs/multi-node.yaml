# Join a running scheduler over TLS. DINDEX_CLUSTER_DIR is the folder in which multi-node.sbatch
# leaves the scheduler's address and the certificate. In a copy of this file,
# `address: tls://HOST:8786` can stand in for scheduler_file.
type: remote
scheduler_file: ${DINDEX_CLUSTER_DIR}/scheduler.json
timeout: 30s
# Work is planned for the workers that are there, so wait for all of them.
n_workers: ${DINDEX_WORKERS:-null}
worker_timeout: 10m
security:
  tls_ca_file: ${DINDEX_CLUSTER_DIR}/cert.pem
  tls_client_cert: ${DINDEX_CLUSTER_DIR}/cert.pem
  tls_client_key: ${DINDEX_CLUSTER_DIR}/key.pem
