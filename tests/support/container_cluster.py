"""The real Slurm with our plugin, a registry on its loopback, and an unprivileged user who submits jobs."""

import contextlib
import os
import shutil
import subprocess
import sysconfig
import tempfile
from pathlib import Path

import yaml

from gpuhealth.containers.settings import _CATALOGUE
from tests.support.cluster import Cluster
from tests.support.command import PATIENCE, wait_for
from tests.support.registry import Registry
from tests.support.shared import REPOSITORY
from tests.support.users_python import UsersPython

USER, UID = "ada", 4242
_AT_ONCE = "sched_min_interval=0,batch_sched_delay=0,sched_interval=1,bf_interval=1"


class ContainerCluster(Cluster):
    """`home`, `work` (where jobs are submitted) and `data` (a site mount) are shared by the nodes.

    They are outside /dev/shm, which every container sees. Our hooks run only while `hooks_switch` exists,
    and a job waits on a node whose own storage has a file named `hold`.
    """

    def __init__(self, models, hooks=("prolog", "epilog"), **options):
        super().__init__(models, {}, **options)
        self._hooks = hooks

    def _up(self):
        self.directory.chmod(0o755)
        self.shared = Path(tempfile.mkdtemp(prefix="lab-", dir="/var/tmp"))
        self._stack.callback(shutil.rmtree, self.shared)
        self.shared.chmod(0o755)
        self.home, self.work, self.data = (self.own(self.shared / x) for x in ("home", "work", "data"))
        self.registry = self._stack.enter_context(Registry(self.directory / "registry", prefix=self._enter))
        self._make_python()
        self._enter_mount_namespace()
        self.local = self.directory / "local"
        self.local.mkdir()
        self.config, self.hooks_switch = self.directory / "config.yaml", self.directory / "hooks-on"
        self.configure({})
        for node in self.simulated:
            node.wait_for_simulation()
        self.install()
        conf = [f"{hook.title()}={self._switched(hook)}" for hook in self._hooks]
        conf += ["MessageTimeout=30", "SchedulerParameters=" + _AT_ONCE, self._extra]
        self._start_slurm(conf, SLURM_LAB_PLUGSTACK=f"include {self.local}/hooks/plugstack.conf")
        # The lab's hosts all call from 127.0.0.1, so an srun inside a job has to listen there too.
        self.client_conf = self.conf.with_name("client.conf")
        self.client_conf.write_text(self.conf.read_text().replace(",NoInAddrAny", ""))

    def _make_python(self):
        self.venv = self.directory / "python"
        self.python = UsersPython(self.venv).program
        (self.venv / "torch").mkdir()

    def _enter_mount_namespace(self):
        binds = {sysconfig.get_path("purelib"): self.venv / "libraries"}
        if (REPOSITORY / ".tools/torch").exists():
            binds[REPOSITORY / ".tools/torch"] = self.venv / "torch"
        self._add_users({USER: UID}, self.home, binds)

    def _switched(self, hook):
        path = self.directory / hook
        hold = f"while [ -e {self.local}/hold ]; do /bin/sleep 0.02; done"
        path.write_text(
            f"#!/bin/sh\n{hold}\n[ ! -e {self.hooks_switch} ] || exec {self.local}/hooks/{hook}\n"
        )
        path.chmod(0o755)
        return path

    def configure(self, catalogue, tag_lifetime=0):
        """No default entry is left, so that no name leads beyond loopback."""
        containers = {
            "store": f"{self.local}/store",
            "mounts": [str(self.data)],
            "tag_lifetime": tag_lifetime,
            "catalogue": {name: {} for name in _CATALOGUE} | catalogue,
        }
        self.config.write_text(yaml.safe_dump({"containers": containers}))

    def on_host(self, node, *command):
        """As root, with that node's storage and simulated GPUs. None is the submit host."""
        own = node.env if node else {"GPUHEALTH_RUN_DIR": f"{self.local}/run"}
        bind = f"mount --bind {node.home} {self.local} && " if node else ""
        variables = own | {"GPUHEALTH_CONFIG": str(self.config)}
        return self.run("unshare", "--mount", "sh", "-c", f'{bind}exec "$@"', "sh", *command, env=variables)

    def gpuhealth(self, *arguments):
        return [self.python, "-I", "-m", "gpuhealth", *arguments]

    def install(self, *options, nodes=None):
        for node in [None, *(nodes or self.simulated)]:
            command = self.gpuhealth("slurm", "install", "--prefix", self.local / "hooks", "--json", *options)
            assert self.on_host(node, *command).json["problems"] == []

    def own(self, path, text=None):
        """Makes a directory, or with `text` a script, that is the user's."""
        path.mkdir() if text is None else path.write_text(text)
        path.chmod(0o755)
        os.chown(path, UID, UID)
        return path

    def user_command(self, *command, env=None):
        """With a clean environment, so with no proxy, and from the directory `work`."""
        variables = {"PATH": "/usr/bin:/bin", "HOME": self.home, "USER": USER, "SLURM_CONF": self.conf}
        variables |= {"PWD": self.work, **(env or {})}
        return [
            *("setpriv", f"--reuid={UID}", f"--regid={UID}", "--init-groups"),
            *("env", "-i", f"--chdir={self.work}", *(f"{name}={x}" for name, x in variables.items())),
            *("timeout", "--kill-after=5", 60 * PATIENCE, *command),
        ]

    def as_user(self, *command, env=None):
        return self.run(*self.user_command(*command, env=env))

    def in_background(self, *command):
        """Its output is a pipe."""
        words = map(str, [*self._enter, *self.user_command(*command)])
        process = subprocess.Popen(list(words), stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        self._stack.enter_context(process)
        self._stack.callback(process.terminate)
        return process

    def srun(self, *options, script, env=None):
        """On node1, unless the options choose."""
        chosen = any(str(each).startswith(("-N", "-w")) for each in options)
        return self.as_user(
            "srun", "--quiet", *["-wnode1"] * (not chosen), *options, "sh", "-c", script, env=env
        )

    def lines(self, *options, script, env=None):
        """Of a step that has to succeed."""
        done = self.srun(*options, script=script, env=env)
        assert done.status == 0, done.err
        return done.out.splitlines()

    def sbatch(self, *options, script):
        """Its status and its output. `sbatch --wait` would look only every two seconds."""
        script = f"export SLURM_CONF={self.client_conf}; {script}"
        sent = self.as_user("sbatch", "--parsable", "--output=%j.out", *options, f"--wrap={script}")
        assert sent.status == 0, sent.err
        job = sent.out.strip()
        wait_for(lambda: not self.slurm("squeue", "--noheader", f"--jobs={job}"), 60)
        status = self.job(job).partition(" ExitCode=")[2].partition(":")[0]
        return int(status), (self.work / f"{job}.out").read_text()

    def assert_left_clean(self):
        assert self.drained() == {}
        wait_for(lambda: not self.users_processes(), 5)

    @contextlib.contextmanager
    def installed_with(self, *options):
        """On the submit host and node1. Slurm reads plugstack.conf at every launch."""
        files = [home / "hooks/plugstack.conf" for home in (self.local, self.simulated[0].home)]
        before = [path.read_text() for path in files]
        self.install(*options, nodes=self.simulated[:1])
        try:
            yield
        finally:
            for path, text in zip(files, before, strict=True):
                path.write_text(text)

    def users_processes(self):
        """By name, on any node. Several of these clusters may be up, with one uid."""
        found = []
        for pid in self.processes():
            with contextlib.suppress(OSError):
                if f"\nUid:\t{UID}\t" in Path(f"/proc/{pid}/status").read_text():
                    found.append(Path(f"/proc/{pid}/comm").read_text().strip())
        return found
