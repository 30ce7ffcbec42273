# A memory node and a compute node, as guests with Soft-RoCE. For real cards, change only this.
environment:
  vm: {rdma: true}

layers:
  - name: cluster
    services:
      - name: Remus
        quantity: 2
        memory_nodes: 1
        compute_nodes: 1
        args:
          mn-port: 33330
          cn-threads: 2
          seg-size: 20
          rounds: 50  # the program's own flag
