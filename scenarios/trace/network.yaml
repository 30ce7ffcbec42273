networks:
  - {src: near.*, dst: near.*, delay: 1ms}
  - {src: middle.*, dst: middle.*, delay: 3ms}
  - {src: far.*, dst: far.*, delay: 10ms}
