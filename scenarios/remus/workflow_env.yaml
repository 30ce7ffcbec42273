# A batch: --app_conf one_thread,two_threads. The last repeat of a flag wins.
one_thread:
  args: --cn-threads 1
two_threads:
  args: --cn-threads 2
# A backtrace from each node that crashes.
debug:
  gdb: true
