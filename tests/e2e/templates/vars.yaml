count: 5
half: 0.5
flag: true
void: null
digits: "12"
word: Straße école
path: /var/log/app.tar.gz
text: "one two\n\nthree-fold four\n"
nums: [3, 1, 2, 3]
names: [bob, Alice, carol, alice]
conf: {b: 1, a: {x: [1, 2], y: null}, c: text}
nodes:
  - {name: n1, site: Lyon, cpu: 4, disks: [sda, sdb]}
  - {name: n2, site: nancy, cpu: 8, disks: []}
  - {name: n3, site: lyon, cpu: 2, disks: [vda], gpu: true}
result: {rc: 1, failed: true, changed: false}
sum: "{{ count + 1 }}"
same: "{{ count }}"
as_json: "{{ nums | to_json }}"
broken: "{{ missing }}/x"
circle: "{{ circle }}"
