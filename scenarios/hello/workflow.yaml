- hosts: cloud.*
  prepare:
    - name: Copy the server
      copy:
        src: "{{ working_dir }}/server.py"
        dest: /tmp/server.py
  launch:
    - name: Start the server
      shell: python3 /tmp/server.py 7000 > /tmp/server.log 2>&1 &

- hosts: edge.*
  depends_on:
    - service_selector: cloud.*
      prefix: server
  prepare:
    - name: Copy the client
      copy:
        src: "{{ working_dir }}/client.py"
        dest: /tmp/client.py
  launch:
    - name: Time requests from edge to cloud
      command: python3 /tmp/client.py {{ server.url }} 7000 /tmp/round-trips.csv
      register: client
    - name: Show the result
      debug:
        msg: "{{ client.stdout_lines[0] }}"
  finalize:
    - name: Fetch the round trips
      fetch:
        src: /tmp/round-trips.csv
        dest: "{{ working_dir }}/"
        flat: true
