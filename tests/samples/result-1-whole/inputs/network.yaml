networks:
  - {src: edge, dst: cloud, delay: 5ms, symmetric: true}
