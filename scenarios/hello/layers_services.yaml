# One node in each of two layers, both on this machine.
environment:
  local: {}

layers:
  - name: cloud
    services:
      - name: Default
  - name: edge
    services:
      - name: Default

# How close a reproduction must come for `e2c diff` to agree.
tolerance: 10%
