- hosts: cluster.*
  prepare:
    - name: Copy the sources
      copy:
        src: "{{ working_dir }}/"
        dest: /tmp/mpi/
    - name: Build the library and the program
      shell: make -C /tmp/mpi

- hosts: cluster.mpi.*.master.*
  launch:
    - name: Time round trips from rank 0
      shell: "{{ _self.launch }} > /tmp/round-trips.csv && cat /tmp/round-trips.csv"
      register: job
    - name: Report each rank's fastest round trip
      command: >-
        awk -F, 'NR > 1 { print "E2C_RESULT rank" $1 "_round_trip_ms=" $3 }' /tmp/round-trips.csv
    - name: Show the result
      debug:
        msg: "{{ job.stdout }}"
  finalize:
    - name: Fetch the round trips
      fetch:
        src: /tmp/round-trips.csv
        dest: "{{ working_dir }}/"
        flat: true
