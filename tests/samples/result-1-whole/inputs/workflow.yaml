- hosts: edge.*
  vars: {sample_api_key: not-a-real-key-1}
  prepare:
    - copy: {src: "{{ working_dir }}/greeting.txt", dest: /tmp/}
  launch:
    - shell: echo $(cat /tmp/greeting.txt) {{ sample_api_key }} | tee /tmp/said.txt
  finalize:
    - fetch: {src: /tmp/said.txt, dest: "{{ working_dir }}/said.txt", flat: true}
