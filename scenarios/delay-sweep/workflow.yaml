- hosts: all
  prepare:
    - name: Copy the program
      copy:
        src: "{{ working_dir }}/window.py"
        dest: /tmp/window.py

- hosts: cloud.*
  launch:
    - name: Start the receiver
      shell: python3 /tmp/window.py receive 7000 > /tmp/receiver.log 2>&1 &

- hosts: edge.*
  depends_on:
    - service_selector: cloud.*
      prefix: receiver
  vars:
    window_bytes: 1024  # one packet, which gives the steadiest curve
  launch:
    - name: Send one window at a time
      command: python3 /tmp/window.py send {{ receiver.url }} 7000 {{ window_bytes }}
