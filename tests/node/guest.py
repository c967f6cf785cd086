"""A real kubelet, containerd and kube-proxy in a qemu guest, under software emulation."""

import json
import lzma
import shutil
import subprocess
from contextlib import contextmanager

import yaml

from tests.node import images
from tests.services import install

HOST_IP, NODE_IP = "172.30.0.1", "172.30.0.2"
POD_NETWORK, SERVICE_NETWORK = "172.28.0.0/24", "172.29.0.0/16"
VOLUME = "/var/lib/volume"
_CONTAINERD = """
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "pause:1"
disable_apparmor = true
cni.bin_dir = "/usr/lib/cni"
"""
_ADDRESSES = {"type": "host-local", "subnet": POD_NETWORK, "routes": [{"dst": "0.0.0.0/0"}]}
_BRIDGE = {"type": "bridge", "bridge": "pods", "isGateway": True, "hairpinMode": True, "ipam": _ADDRESSES}
_KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "cgroupDriver": "cgroupfs",
    "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
    # Only the test's own network namespace can reach it.
    "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
    "authorization": {"mode": "AlwaysAllow"},
    "clusterDNS": [HOST_IP],
    "clusterDomain": "cluster.local",
    "resolvConf": "",
    "runtimeRequestTimeout": "10m",
    "imageGCHighThresholdPercent": 100,
    "localStorageCapacityIsolation": False,
}


def _disk():
    with install._once("node-disk") as (folder, missing):
        if missing:
            folder.mkdir()
            root = images.guest_root()
            for name in "kubelet", "kube-proxy":
                shutil.copy(install.kubernetes() / name, root / "usr/local/bin")
            subprocess.run(["mke2fs", "-q", "-t", "ext4", "-d", root, folder / "root.raw", "16G"], check=True)
    return folder / "root.raw"


def _ram_disk(folder, kubeconfig):
    root, tree = images.guest_root(), folder / "initrd.d"
    for name in "bin", "dev", "new", "node":
        (tree / name).mkdir(parents=True, exist_ok=True)
    (module,) = root.glob("usr/lib/modules/*/kernel/drivers/block/virtio_blk.ko.xz")
    (tree / "virtio_blk.ko").write_bytes(lzma.decompress(module.read_bytes()))
    shutil.copy(root / "usr/bin/busybox", tree / "bin")
    shutil.copy(images.HERE / "init.sh", tree / "init")
    shutil.copy(images.HERE / "start.sh", tree / "node")
    (tree / "node/containerd.toml").write_text(_CONTAINERD)
    (tree / "node/pods.conflist").write_text(json.dumps({"cniVersion": "1.0.0", "name": "pods", "plugins": [_BRIDGE]}))
    (tree / "node/kubelet.yaml").write_text(yaml.safe_dump(_KUBELET))
    (tree / "node/kubeconfig").write_text(kubeconfig)
    with (folder / "initrd").open("wb") as file:
        pack = "find . | bin/busybox cpio -o -H newc"
        subprocess.run(pack, shell=True, cwd=tree, stdout=file, stderr=subprocess.DEVNULL, check=True)
    return folder / "initrd"


def _qemu(folder, kubeconfig, *devices):
    (kernel,) = images.guest_root().glob("boot/vmlinuz-*")
    boot = "console=ttyS0 quiet mitigations=off net.ifnames=0 nowatchdog panic=-1 tsc=reliable"
    # The kernel passes these on to the first process, as variables.
    boot += f" host_ip={HOST_IP} node_ip={NODE_IP} pod_network={POD_NETWORK}"
    machine = "-accel tcg,thread=multi,tb-size=1024 -cpu Westmere -smp 2 -m 4096 -nodefaults -display none -no-reboot"
    return [
        *("qemu-system-x86_64", *machine.split(), "-serial", f"file:{folder}/console.log"),
        *("-kernel", kernel, "-initrd", _ram_disk(folder, kubeconfig), "-append", boot, *devices),
    ]


def _drive(file, options):
    return "-drive", f"file={file},format=raw,if=virtio,cache=unsafe,{options}"


def import_images(folder):
    """Builds the images, and puts them on the guest's disk unless it has them. That is the only write that is kept."""
    wanted, disk = images.build(), _disk()
    record = disk.with_name("images.json")
    imported = json.loads(record.read_text()) if record.exists() else {}
    if changed := [tag for tag, image in wanted.items() if imported.get(tag) != image]:
        images.save(changed, archive := folder / "images.tar")
        # An import that is cut short may leave the disk broken, and the next run then makes it again.
        done = disk.parent.with_suffix(".done")
        done.unlink()
        subprocess.run(_qemu(folder, "", *_drive(disk, "index=0"), *_drive(archive, "readonly=on")), check=True)
        console = (folder / "console.log").read_text()
        assert "IMPORTED" in console, console[-3000:]
        archive.unlink()
        record.write_text(json.dumps(wanted))
        done.touch()


def connect():
    """Gives this network namespace its link to the guest, and through that its way to pods and Services."""
    steps = ["tuntap add name guest mode tap", f"address add {HOST_IP}/24 dev guest", "link set guest up"]
    steps += [f"route add {network} via {NODE_IP}" for network in (POD_NETWORK, SERVICE_NETWORK)]
    for step in steps:
        subprocess.run(["ip", *step.split()], check=True)


@contextmanager
def running(folder, cluster):
    config = cluster.kubectl("config", "view", "--raw", "--flatten").stdout
    link = "-netdev tap,id=link,ifname=guest,script=no,downscript=no -device virtio-net-pci,netdev=link,romfile="
    with subprocess.Popen(_qemu(folder, config, *_drive(_disk(), "snapshot=on"), *link.split())) as qemu:
        try:
            yield
        finally:
            qemu.kill()
