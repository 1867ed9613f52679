# Runs in the guest: makes the network that rig.rs describes, and runs the tests.

ip netns add far
ip link add near3 address 02:00:00:00:03:01 type veth peer name far3 address 02:00:00:00:03:09
for folder in /sys/class/net/eth* /sys/class/net/near3 /sys/class/net/far3; do
    IFS=: read -r _ _ _ _ hub end <"$folder/address"
    hub=${hub#0} end=${end#0}
    set -- virtio vmxnet3 e1000e veth
    shift "$hub"
    host=
    if [ "$end" = 9 ]; then
        ip link set "${folder##*/}" netns far
        host="-netns far"
    fi
    ip $host -batch - <<END
link set dev ${folder##*/} name $1 addrgenmode none
link set dev $1 up
link set dev lo up
address add 10.$hub.0.$end/24 dev $1
address add 2001:db8:$hub::$end/64 dev $1 nodad
route add 239.$hub.0.0/16 dev $1
END
done
# A socket's buffer without CAP_NET_ADMIN is otherwise too small for an emulated CPU.
echo 33554432 >/proc/sys/net/core/rmem_max

read -r arguments </arguments
export RAWLANE_GUEST=1
capabilities=+net_raw,+net_admin,+bpf,+ipc_lock
status=0
setpriv --reuid 1000 --regid 1000 --clear-groups --inh-caps $capabilities --ambient-caps $capabilities \
    library-tests --color never --ignored backend::xdp >/tmp/library || status=1
cat /tmp/library
grep -q 'ok\. [1-9]' /tmp/library || status=1
guest-tests --color never --ignored $arguments || status=1
exit $status
