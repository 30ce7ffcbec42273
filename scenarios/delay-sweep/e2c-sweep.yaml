# With a fixed window in flight, throughput is window / round trip: twice the delay halves it.
targets:
  delay: networks.edge.cloud.delay
grid:
  delay: [5ms, 10ms, 20ms, 40ms]
repeats: 3
shuffle: true
objective:
  maximize: throughput_mbit
