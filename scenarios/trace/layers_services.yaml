# Records a solver once, on a pair of nodes with no delay. Three more pairs, each with its own
# delay, replay that trace and then run the solver itself. Deploy it with artifacts/trace.
environment:
  local: {}

layers:
  - name: recording
    services:
      - {name: MPI, quantity: 2, ranks_per_node: 1, program: /tmp/solver, trace: true}
  - name: near
    services: &replaying
      - {name: MPI, quantity: 2, ranks_per_node: 1, program: /tmp/solver, replay: true}
  - name: middle
    services: *replaying
  - name: far
    services: *replaying

# How close a reproduction must come for `e2c diff` to agree. Times include computing.
tolerance: 25%
