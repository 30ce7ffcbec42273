format: 1
nodes:
  node0:
    problems:
    - problem: there is no RDMA device
      remedy: 'use nodes with an RDMA card and load its driver and ib_uverbs; `vm: {rdma: true}` gives Soft-RoCE'
    memlock_bytes: 8388608
    memlock_needed_bytes: 3145728
    devices: []
  node1:
    problems:
    - problem: there is no RDMA device
      remedy: 'use nodes with an RDMA card and load its driver and ib_uverbs; `vm: {rdma: true}` gives Soft-RoCE'
    memlock_bytes: 8388608
    memlock_needed_bytes: 2097152
    devices: []
