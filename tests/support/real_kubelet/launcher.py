"""A script that enters new user, mount and network namespaces, and there becomes the kubelet.

Usage, in the node's folder: launcher.py API_PORT KUBELET FLAG...
With no arguments, it only tries the namespaces, and fails if this machine has none.

Root first becomes `nobody`, because a kubelet writes kernel settings as it starts. The script makes the
system calls itself, since `nobody` may be able to read neither this Python nor the kubelet.
"""

import array  # noqa: F401  (socket.send_fds imports it, by which time it may be unreadable)
import ctypes
import fcntl
import os
import socket
import struct
import sys

NOBODY = 65534
NODE_IP = "192.0.2.1"
RELAY_SOCKET = "relay.sock"
MOUNTS = {
    "lib": "/var/lib",
    "log": "/var/log",
    "node": "/sys/devices/system/node",
    "cpu": "/sys/devices/system/cpu",
    "hugepages": "/sys/kernel/mm/hugepages",
    "cpuinfo": "/proc/cpuinfo",
    "meminfo": "/proc/meminfo",
}
CLONE_NEWNS, CLONE_NEWUSER, CLONE_NEWNET = 0x20000, 0x10000000, 0x40000000
PR_SET_DUMPABLE = 4
MS_BIND, MS_REC = 0x1000, 0x4000
SIOCSIFFLAGS, SIOCSIFADDR, IFF_UP = 0x8914, 0x8916, 1
LIBC = ctypes.CDLL(None, use_errno=True)


def check(status):
    if status:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def enter_namespaces():
    if os.getuid() == 0:
        os.setgroups([])
        os.setgid(NOBODY)
        os.setuid(NOBODY)
        check(LIBC.prctl(PR_SET_DUMPABLE, 1, 0, 0, 0))  # or /proc/self would still belong to root
    user, group = os.getuid(), os.getgid()
    try:
        check(LIBC.unshare(CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWNET))
        for name, text in (("setgroups", "deny"), ("uid_map", f"0 {user} 1"), ("gid_map", f"0 {group} 1")):
            with open(f"/proc/self/{name}", "w") as file:
                file.write(text)
        set_up_network()
    except OSError as error:
        sys.exit(f"this machine does not allow user namespaces, which a real kubelet needs: {error}")


def mount_hardware():
    for source, target in MOUNTS.items():
        if os.path.exists(target):
            check(LIBC.mount(source.encode(), target.encode(), None, ctypes.c_ulong(MS_BIND | MS_REC), None))


def set_up_network():
    """Brings the loopback interface up, and gives it the node's address too."""
    with socket.socket() as control:
        fcntl.ioctl(control, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
        address = struct.pack("16sH2x4s16x", b"lo:node", socket.AF_INET, socket.inet_aton(NODE_IP))
        fcntl.ioctl(control, SIOCSIFADDR, address)


def main(port, kubelet, *flags):
    program = os.open(kubelet, os.O_RDONLY)
    relay = socket.socket(socket.AF_UNIX)
    relay.connect(RELAY_SOCKET)
    enter_namespaces()
    mount_hardware()
    listener = socket.create_server((b"127.0.0.1", int(port)))
    socket.send_fds(relay, [b"."], [listener.fileno()])
    os.chdir("scratch")  # A kubelet can delete the files of its working directory.
    os.execve(program, ["kubelet", *flags], {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin"})


if __name__ == "__main__":
    if sys.argv[1:]:
        main(*sys.argv[1:])
    else:
        enter_namespaces()
