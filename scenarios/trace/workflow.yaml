- hosts: "*"
  prepare:
    - name: Build the solver
      command: make
      args:
        chdir: "{{ artifacts_dir }}"
      delegate_to: localhost
      run_once: true
    - name: Upload it
      copy:
        src: "{{ artifacts_dir }}/build/solver"
        dest: /tmp/solver
        mode: "0755"

- hosts: recording.mpi.*.master.*
  launch:
    - name: Record the solver
      command: "{{ _self.launch }} {{ iterations | default(200) }}"

- hosts: [near.mpi.*.master.*, middle.mpi.*.master.*, far.mpi.*.master.*]
  serial: 1  # the pairs share this machine's processors
  depends_on:
    service_selector: recording.mpi.*.master.*
    prefix: recording
  launch:
    - name: Read the trace
      slurp:
        src: "{{ recording.traces }}/trace-1.e2ct"
      delegate_to: "{{ recording.__address__ }}"
      register: trace
    - name: Write it here
      shell: base64 -d > /tmp/solver.e2ct
      args:
        stdin: "{{ trace.content }}"
    - name: Replay it
      command: "{{ _self.replay }} /tmp/solver.e2ct"
      register: replay
    - name: Run the solver itself
      command: "{{ _self.launch }} {{ iterations | default(200) }}"
      register: real
    - name: Compare
      debug:
        msg: >-
          {{ group_names | intersect(['near', 'middle', 'far']) | first }}:
          predicted {{ replay.stdout | regex_findall('replay_s=(\S+)') | first }} s,
          took {{ real.stdout | regex_findall('solver_s=(\S+)') | first }} s
