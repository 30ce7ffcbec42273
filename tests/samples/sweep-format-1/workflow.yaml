- hosts: all
  launch:
    - name: Measure
      shell: echo E2C_RESULT y={{ a * 10 + current_repeat }} note==text
    - shell: sleep 60
      when: current_repeat == 2 and lookup('env', 'HANG')
