- hosts: cluster.remus.*
  vars:
    exefile: build/remote-memory
    program: "{{ exefile | basename }}"
    gdb: gdb -batch -return-child-result -ex run -ex 'thread apply all backtrace' --args
  prepare:
    - name: Install dependencies
      apt:
        name: [librdmacm1, ibverbs-providers, gdb]
      become: true
    - name: Build
      command: make
      args:
        chdir: "{{ artifacts_dir }}"
      delegate_to: localhost
      run_once: true
    - name: Upload
      copy:
        src: "{{ artifacts_dir }}/{{ exefile }}"
        dest: "~/{{ program }}"
        mode: "0755"
  launch:
    - name: Run
      shell: >-
        exec {{ gdb if env_gdb | default(false) else '' }} ~/{{ program }}
        {{ _self.remus_args }} {{ env_args | default('') }}
      abort_on_failure: true
      register: run
    - name: Show the last line
      debug:
        msg: "{{ run.stdout_lines | last | default('') }}"
