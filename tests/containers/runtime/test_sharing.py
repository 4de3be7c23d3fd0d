"""One named container in jobs that cannot see each other's processes."""

import contextlib
import os
import signal
import subprocess
from pathlib import Path

import pytest

from tests.containers.runtime.rig import AS_USER, UID

pytestmark = pytest.mark.vendor


@contextlib.contextmanager
def job(site, name, *prefix):
    """A shell in the container, in a PID namespace of its own, as Slurm's namespace/linux makes."""
    request = {"name": name, "image": site.image, "writable": True}
    own = [*prefix, "unshare", "--pid", "--fork", "--kill-child", "--mount-proc", *AS_USER]
    with subprocess.Popen(
        [*own, *site.command("run", request, ["sh"])],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        env=site.environment(),
        cwd=site.submit,
    ) as process:

        def sh(script):
            with contextlib.suppress(BrokenPipeError):
                os.write(process.stdin.fileno(), f"echo = $({script})\n".encode())
            lines = []
            for line in process.stdout:
                if line.startswith("="):
                    return line[1:].strip()
                lines.append(line)
            return "".join(lines)

        yield sh


@contextlib.contextmanager
def user_namespace():
    """With every id as it is outside, as namespace/linux can make too."""
    command = ["unshare", "--user", "sh", "-c", "echo; exec cat"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as keeper:
        keeper.stdout.readline()
        for name in ("uid_map", "gid_map"):
            Path(f"/proc/{keeper.pid}/{name}").write_text(Path("/proc/self", name).read_text())
        yield ["nsenter", f"--target={keeper.pid}", "--user"]


def test_jobs_with_pid_namespaces_share_one_overlay(site):
    with contextlib.ExitStack() as later:
        with job(site, "shared") as first:
            device = first("stat -c %d /")
            second = later.enter_context(job(site, "shared"))
            assert second("echo second > /new; stat -c %d /") == device
            assert first("cat /new; echo 2 >> /version; rm /bin/yes; cat /version") == "second 12"
        third = later.enter_context(job(site, "shared"))
        assert third("cat /version; echo; stat -c %d /; ls /bin/yes") == f"12 {device}"


def test_a_job_that_cannot_reach_the_first_is_refused_and_harms_nothing(site):
    with job(site, "apart") as first:
        assert first("echo 2 >> /version") == ""
        with user_namespace() as prefix, job(site, "apart", *prefix) as second:
            assert "cannot be reached" in second("true")
        [socket] = Path(site.top, f"node/user-{UID}/run").glob("apart@*/socket")
        socket.unlink()
        assert "cannot be reached" in site.refusal(name="apart", writable=1)
        assert first("rm /bin/yes; cat /version") == "12"


def test_a_suspended_job_still_shares(site):
    first = site.start(name="suspended", image=site.image, writable=1)
    os.kill(first.pid, signal.SIGSTOP)
    try:
        assert site.once("stat -c %d /", name="suspended", job=2) == first.sh("stat -c %d /")
    finally:
        os.kill(first.pid, signal.SIGCONT)
