# 10 ms each way between the master and the last worker, whose round trip alone takes 20 ms.
networks:
  - src: cluster.mpi.*.master.*
    dst: cluster.mpi.*.worker.3
    delay: 10ms
    symmetric: true
