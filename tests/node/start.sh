# The guest's first process. With a second disk it imports the images on that, and turns off. Otherwise it is a node.
set -e
export PATH=/usr/local/bin:/usr/sbin:/usr/bin
mount -t proc proc /proc
mount -t sysfs sys /sys
mount -t cgroup2 none /sys/fs/cgroup
mount -t tmpfs run /run
mkdir -p /dev/pts /dev/shm /var/lib/volume /etc/cni/net.d
mount -t devpts pts /dev/pts
mount -t tmpfs shm /dev/shm
mount --make-rshared /
ln -s /proc/self/fd /dev/fd
echo node > /proc/sys/kernel/hostname
echo "127.0.0.1 localhost" > /etc/hosts
echo 0123456789abcdef0123456789abcdef > /etc/machine-id
modprobe --all virtio_net overlay br_netfilter veth nf_conntrack
ip link set lo up
cp /node/pods.conflist /etc/cni/net.d/
containerd --config /node/containerd.toml &

if [ -b /dev/vdb ]; then
    ctr --connect-timeout 5m --namespace k8s.io images import --local --discard-unpacked-layers=false /dev/vdb
    kill %1
    wait
    mount -o remount,ro /
    echo IMPORTED
    exec busybox poweroff -f
fi

ip address add "$node_ip/24" dev eth0
ip link set eth0 up
ip route add default via "$host_ip"
echo 1 > /proc/sys/net/ipv4/ip_forward
kubelet --config /node/kubelet.yaml --kubeconfig /node/kubeconfig --node-ip "$node_ip" --housekeeping-interval 5m &
kube-proxy --kubeconfig /node/kubeconfig --cluster-cidr "$pod_network" --proxy-mode nftables &
exec tini -s -- sleep infinity
