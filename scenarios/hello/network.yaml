# 20 ms each way, so a request and its answer take 40 ms.
networks:
  - src: edge
    dst: cloud
    delay: 20ms
    rate: 100mbit
    symmetric: true
