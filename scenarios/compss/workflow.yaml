# reach_workers.py stands in for the runtime. With COMPSs on the nodes, launch is:
#   runcompss --project={{ _self.project_xml }} --resources={{ _self.resources_xml }}
#     --master_name={{ _self.__address__ }} /tmp/app/main.py
- hosts: cloud.compss.*.master.*
  prepare:
    - name: Copy the application
      copy:
        src: "{{ working_dir }}/reach_workers.py"
        dest: /tmp/app/
  launch:
    - name: Log in to each worker as the runtime would
      command: python3 /tmp/app/reach_workers.py {{ _self.project_xml }} {{ _self.resources_xml }}
      register: workers
    - name: Show the workers
      debug:
        msg: "{{ workers.stdout }}"
