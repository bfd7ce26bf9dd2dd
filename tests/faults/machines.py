"""A node's machine: namespaces of its own, a disk, a boot id, a firewall and a process."""

import fcntl
import os
import shutil
import signal
import struct
import subprocess
import uuid
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

BRIDGE = "switch"
CLIENT_PORT, CONTROLLER_PORT = 9092, 9093
CLIENTS = 254
DISK_BYTES = 512 << 20
# EXT4_IOC_SHUTDOWN. Every later call fails with EIO, and what was not flushed never is.
SHUTDOWN, WITHOUT_FLUSHING = 0x8004587D, 2
STOP_TIMEOUT_S = 60


def host(number: int) -> str:
    return f"10.77.0.{number}"


def run(*command: object, text: str | None = None) -> None:
    subprocess.run(list(map(str, command)), input=text, text=True, check=True, timeout=120)


def make_network() -> None:
    """Call it once, in the campaign's own namespace, where the clients are."""
    steps = ["link set lo up", f"link add {BRIDGE} type bridge", f"link set {BRIDGE} up"]
    run("ip", "-batch", "-", text="\n".join([*steps, f"addr add {host(CLIENTS)}/24 dev {BRIDGE}"]))


class Machine:
    def __init__(self, number: int, folder: Path, binary: Path, settings: Mapping[str, str]):
        self.number, self._folder, self._binary = number, folder, binary
        self._image, self._mount = folder / "disk.img", folder / "disk"
        self._mount.mkdir(parents=True)
        self.log = folder / "log"
        self.log_dirs = [self._mount / "a", self._mount / "b"]
        self._settings = {**settings, "log.dirs": ",".join(map(str, self.log_dirs))}
        self._process: subprocess.Popen[bytes] | None = None
        # It keeps the namespaces, so that a killed node comes back to the same mount.
        holder = ["unshare", "--net", "--mount", "sh", "-c", "echo && exec sleep infinity"]
        self._holder = subprocess.Popen(holder, stdout=subprocess.PIPE)
        assert self._holder.stdout
        self._holder.stdout.readline()
        self._enter = ["nsenter", f"--target={self._holder.pid}", "--net", "--mount"]
        # The disk, as this process reaches it.
        self.disk = Path(f"/proc/{self._holder.pid}/root{self._mount}")
        self._plug_in()
        self._new_boot_id()
        run(*self._enter, "mount", "--bind", folder / "boot", "/proc/sys/kernel/random/boot_id")
        self._format()
        self._attach()

    def _plug_in(self) -> None:
        port, mac = f"port{self.number}", f"02:00:00:00:00:{self.number:02x}"
        peer = f"peer name eth0 address {mac} netns {self._holder.pid}"
        steps = f"link add {port} type veth {peer}\nlink set {port} master {BRIDGE} up"
        run("ip", "-batch", "-", text=steps)
        steps = f"link set lo up\nlink set eth0 up\naddr add {host(self.number)}/24 dev eth0"
        run(*self._enter, "ip", "-batch", "-", text=steps)

    def _new_boot_id(self) -> None:
        (self._folder / "boot").write_text(f"{uuid.uuid4()}\n")

    def _format(self) -> None:
        with self._image.open("wb") as image:
            image.truncate(DISK_BYTES)
        run("mkfs.ext4", "-q", "-m", 0, "-b", 4096, "-E", "lazy_journal_init", self._image)

    def _attach(self) -> None:
        run(*self._enter, "mount", "-o", "loop,noinit_itable", self._image, self._mount)

    def _detach(self) -> None:
        # The kernel lets go of a dead process's ring, and its files, in its own time.
        run(*self._enter, "sh", "-c", 'until umount -q "$0"; do sleep 0.05; done 2>&-', self._mount)

    def start(self) -> None:
        """Does nothing if the node runs, and does not wait for it."""
        if self._process is None:
            flags = [f"--override={key}={value}" for key, value in self._settings.items()]
            with self.log.open("ab") as log:
                command = [*self._enter, str(self._binary), "serve", *flags]
                self._process = subprocess.Popen(command, stdout=log, stderr=log)

    def exit_status(self) -> int | None:
        """Of a node that has ended by itself. It then counts as stopped."""
        status = self._process.poll() if self._process else None
        if status is not None:
            self._process = None
        return status

    def send(self, number: signal.Signals) -> None:
        if self._process:
            self._process.send_signal(number)

    def stop(self, how: signal.Signals = signal.SIGKILL) -> None:
        if self._process:
            self._process.send_signal(how)
            self._process.send_signal(signal.SIGCONT)
            status, self._process = self._process.wait(STOP_TIMEOUT_S), None
            if status < 0 and status != -how:
                raise RuntimeError(f"node {self.number} had died of signal {-status}")

    def break_disk(self) -> None:
        folder = os.open(self.disk, os.O_RDONLY)
        try:
            fcntl.ioctl(folder, SHUTDOWN, struct.pack("I", WITHOUT_FLUSHING))
        finally:
            os.close(folder)

    def remount(self) -> None:
        self.stop()
        self._detach()
        self._attach()
        # A filler is back if its removal had not reached the disk.
        self.free_disk()

    def lose_power(self) -> None:
        self.send(signal.SIGSTOP)
        self.break_disk()
        self.remount()
        self._new_boot_id()

    def wipe(self) -> None:
        self.stop()
        self._detach()
        self._image.unlink()
        self._format()
        self._attach()

    def fill_disk(self) -> None:
        with (self.disk / "filler").open("ab") as filler:
            step = DISK_BYTES
            while step >= 4096:
                try:
                    os.posix_fallocate(filler.fileno(), os.fstat(filler.fileno()).st_size, step)
                except OSError:
                    step //= 4

    def free_disk(self) -> None:
        with suppress(OSError):
            (self.disk / "filler").unlink()

    def drop_from(self, senders: Iterable[int], percent: int = 100) -> None:
        """Adds to what this machine does not hear."""
        addresses = ", ".join(map(host, senders))
        chance = f"numgen random mod 100 < {percent}" if percent < 100 else ""
        chain = "chain input { type filter hook input priority 0;"
        rule = f"ip saddr {{ {addresses} }} {chance} drop"
        run(*self._enter, "nft", "-f", "-", text=f"table ip faults {{\n{chain}\n{rule}\n}}\n}}\n")

    def hear_all(self) -> None:
        run(*self._enter, "nft", "flush", "ruleset")

    def segments(self, partition: str = "*-[0-9]") -> list[Path]:
        return sorted(self.disk.glob(f"[ab]/{partition}/*.log"), key=lambda path: path.name)

    def close(self) -> None:
        """Leaves the log."""
        with suppress(RuntimeError):
            self.stop()
        self._detach()
        run("ip", "link", "del", f"port{self.number}")
        self._holder.kill()
        self._holder.communicate()
        self._image.unlink()
        shutil.rmtree(self._mount)
