#!/bin/busybox sh
# The initial RAM disk's program. It gives the guest this run's files, and hands over to start.sh.
set -e
/bin/busybox --install -s /bin
mount -t devtmpfs dev /dev
insmod /virtio_blk.ko
mount -t ext4 -o noatime /dev/vda /new
mkdir -p /new/node
cp /node/* /new/node/
mount --move /dev /new/dev
exec switch_root /new /bin/bash /node/start.sh
