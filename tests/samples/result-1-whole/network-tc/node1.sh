#!/bin/sh
# The netem equivalent of what the fallback did here.
set -e
dev=eth0
tc qdisc replace dev $dev root handle e2c: htb direct_qlen 10000
tc class add dev $dev parent e2c:0 classid e2c:1 htb rate 1000000000000bit ceil 1000000000000bit burst 125000000 cburst 125000000 quantum 1514
tc qdisc add dev $dev parent e2c:1 handle 1000: netem limit 1000000 delay 5ms
tc filter add dev $dev parent e2c: prio 3628 protocol ip handle 2c0: u32 divisor 256
tc filter add dev $dev parent e2c: prio 3628 protocol ip u32 match u32 0x00110000 0x00ff0000 at 8 match u32 0x6532632d 0xffffffff at 28 match u32 0x62617265 0xffffffff at 32 flowid e2c:0
tc filter add dev $dev parent e2c: prio 3628 protocol ip u32 ht 2c0:1: match u32 0x0a2a0001 0xffffffff at 16 flowid e2c:1
tc filter add dev $dev parent e2c: prio 3628 protocol ip u32 match u32 0x0a2a0002 0xffffffff at 12 hashkey mask 0x000000ff at 16 link 2c0:
tc filter add dev $dev parent e2c: prio 3629 protocol ipv6 handle 2c4: u32 divisor 256
tc filter add dev $dev parent e2c: prio 3629 protocol ipv6 u32 match u32 0x00003a00 0x0000ff00 at 4 match u32 0x87000000 0xff000000 at 40 flowid e2c:0
tc filter add dev $dev parent e2c: prio 3629 protocol ipv6 u32 match u32 0x00003a00 0x0000ff00 at 4 match u32 0x88000000 0xff000000 at 40 flowid e2c:0
tc filter add dev $dev parent e2c: prio 3629 protocol ipv6 u32 match u32 0x00001100 0x0000ff00 at 4 match u32 0x6532632d 0xffffffff at 48 match u32 0x62617265 0xffffffff at 52 flowid e2c:0
tc filter add dev $dev parent e2c: prio 3629 protocol ipv6 u32 ht 2c4:1: match u32 0xfd420e2c 0xffffffff at 24 match u32 0x00000000 0xffffffff at 28 match u32 0x00000000 0xffffffff at 32 match u32 0x00000001 0xffffffff at 36 flowid e2c:1
tc filter add dev $dev parent e2c: prio 3629 protocol ipv6 u32 match u32 0xfd420e2c 0xffffffff at 8 match u32 0x00000000 0xffffffff at 12 match u32 0x00000000 0xffffffff at 16 match u32 0x00000002 0xffffffff at 20 hashkey mask 0x000000ff at 36 link 2c4:
