cloud:
- cloud.default.1.1:
  - 10.42.0.1
edge:
- edge.default.1.1:
  - 10.42.0.2
