# A COMPSs master and two workers on this machine. `e2c services show COMPSs` lists the keys.
environment:
  local: {}

layers:
  - name: cloud
    services:
      - name: COMPSs
        quantity: 3
        app_dir: /tmp/app
