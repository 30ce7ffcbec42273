- hosts: cluster.*
  prepare:
    - name: Copy the sources
      copy:
        src: "{{ working_dir }}/"
        dest: /tmp/mpi/
    - name: Build the library and the program
      shell: make -C /tmp/mpi

- hosts: cluster.mpi.*.worker.2
  prepare:
    - name: Lose the library on one node
      file:
        path: /tmp/mpi/lib/libsummary.so
        state: absent

- hosts: cluster.mpi.*.master.*
  launch:
    - name: Never reached
      command: "{{ _self.launch }}"
