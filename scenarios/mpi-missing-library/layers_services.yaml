# Fails on purpose: prepare leaves one node without a library. Deploy it with artifacts/mpi.
environment:
  local: {}

layers:
  - name: cluster
    services:
      - name: MPI
        quantity: 4
        ranks_per_node: 1
        program: /tmp/mpi/pingpong
        env:
          LD_LIBRARY_PATH: /tmp/mpi/lib
