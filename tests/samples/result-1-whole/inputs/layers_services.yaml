environment: {g5k: {cluster: nova}}
layers:
  - name: cloud
    services: [{name: Default, registry_password: (hidden)}]
  - name: edge
    services: [{name: Default}]
