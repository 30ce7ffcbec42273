# The sweep replaces this delay. It holds each way, so a round trip takes twice as long.
networks:
  - src: edge
    dst: cloud
    delay: 10ms
    symmetric: true
