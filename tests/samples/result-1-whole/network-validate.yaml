format: 1
validation: quick
verdict: ok
counts: {ok: 2, inconclusive: 0, mismatch: 0}
seconds: 0.41
links:
- src: node1
  dst: node0
  address: 10.42.0.1
  rule: network.yaml:2
  asked: 5 ms
  backend: fallback
  verdict: ok
  delay: {asked: 5.0, measured: 5.00838, uncertainty: 0.008089, unit: ms, samples: 40, verdict: ok}
  loss: {asked: 0.0, measured: 0.0, uncertainty: 0.331239, unit: '%', samples: 1000, verdict: ok}
  round_trip: {asked: 10.0, measured: 10.0355, unit: ms}
  baseline: {round_trip_ms: 0.018875, loss_percent: 0.0, packets: 45}
- src: node0
  dst: node1
  address: 10.42.0.2
  rule: network.yaml:2
  asked: 5 ms
  backend: fallback
  verdict: ok
  delay: {asked: 5.0, measured: 5.01085, uncertainty: 0.005421, unit: ms, samples: 40, verdict: ok}
  loss: {asked: 0.0, measured: 0.0, uncertainty: 0.331239, unit: '%', samples: 1000, verdict: ok}
  round_trip: {asked: 10.0, measured: 10.0841, unit: ms}
  baseline: {round_trip_ms: 0.017622, loss_percent: 0.0, packets: 45}
nodes:
  node0:
    backend: fallback
    why: the kernel has no netem
    device: eth0
    offloads: {tso: true, gso: true, gro: false, tx_checksum: true}
    link_count: 1
    fallback: {pid: 4, packets: 1050, lost: 0, late: 14, worst_lateness_us: 1611}
  node1:
    backend: fallback
    why: the kernel has no netem
    device: eth0
    offloads: {tso: true, gso: true, gro: false, tx_checksum: true}
    link_count: 1
    fallback: {pid: 4, packets: 1050, lost: 0, late: 15, worst_lateness_us: 1578}
