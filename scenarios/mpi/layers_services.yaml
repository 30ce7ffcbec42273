# One MPI rank on each of four nodes. Deploy it with artifacts/mpi.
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
          LABEL: shaped

# How close a reproduction must come for `e2c diff` to agree, in milliseconds.
tolerance: {"rank*_round_trip_ms": 2}
