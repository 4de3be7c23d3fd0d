"""A real Slurm in a network namespace of its own, with a simulated node under each slurmd."""

import contextlib
import ctypes
import json
import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import yaml

from gpuhealth.slurm.controller import parse_nodes
from tests.support.command import GPUHEALTH, IN_VM, PATIENCE, on_node, run, wait_for
from tests.support.shared import REPOSITORY

LAB = Path(__file__).with_name("slurm-lab")
OLD, NEW = "22.05", "24.11"
RELEASE = os.environ.get("TEST_SLURM", NEW if IN_VM else OLD)
BOTH = sorted({RELEASE, NEW})  # for the tests that `make test` runs on each
_WITH_SLURM = {OLD: [], NEW: [LAB.with_name("with-slurm-24.11")]}
ENFORCE = {
    "mode": "enforce",
    "allow_simulated": True,
    "max_drained": "100%",
    "interval": 1,
    "retest_interval": 1,
}


def until(condition):
    return wait_for(condition, 60, pause=0.3)


class Node:
    """Its hooks are in node-local storage, so each slurmd finds its own at one path."""

    def __init__(self, cluster, name, model, slurm):
        self.cluster, self.name, self.agent = cluster, name, None
        self.home = cluster.directory / name / "local"
        self.home.mkdir(parents=True, exist_ok=True)
        self.config, self.hooks, self._live = (self.home / each for each in ("config.yaml", "hooks", "live"))
        self.configure(**slurm)
        own = {"GPUHEALTH_STATE_DIR": "state", "GPUHEALTH_RUN_DIR": "run", "GPUHEALTH_CONFIG": "config.yaml"}
        self.env = {key: str(self.home / name) for key, name in own.items()}
        self.env |= {"SLURM_CONF": str(cluster.conf), "SLURMD_NODENAME": name}
        self._simulation = cluster.start(
            GPUHEALTH,
            *on_node(model, "", f"--gpus 2 --units 8 --live {self._live}"),
            *("sh", "-c", 'env -0 > "$0.new" && mv "$0.new" "$0" && exec sleep infinity', self.home / "env"),
            env=self.env,
        )

    def wait_for_simulation(self):
        wait_for((self.home / "env").exists)
        self.env = dict(each.split("=", 1) for each in (self.home / "env").read_text().split("\0")[:-1])
        self.root = Path(self.env["GPUHEALTH_ROOT"])
        if IN_VM:  # where its sensors would take a third of the processor
            os.setpriority(os.PRIO_PROCESS, self._simulation.pid, 15)

    def install(self):
        done = self.command("slurm", "install", "--prefix", self.hooks)
        assert done.status == 0, done.err
        return done

    def configure(self, agent=None, **slurm):
        settings = {"agent": agent or {"interval": 0.2, "listen": "127.0.0.1:0"}, "slurm": slurm}
        self.config.write_text(yaml.safe_dump(settings))

    def set(self, *faults):
        self._live.write_text("\n".join(faults))

    def command(self, *arguments):
        return self.cluster.run(GPUHEALTH, *arguments, env=self.env)

    def doctor(self):
        """With the node's own storage where its slurmd has it."""
        inside = (
            f"mount --bind {self.home} {self.cluster.directory}/local && exec {GPUHEALTH} slurm doctor --json"
        )
        return self.cluster.run("unshare", "--mount", "sh", "-c", inside, env=self.env)

    def hook(self, name, **variables):
        """As slurmd would run it."""
        given = (f"{key}={value}" for key, value in {"SLURMD_NODENAME": self.name, **variables}.items())
        return self.cluster.run("env", "-i", *given, self.hooks / name)

    def start_agent(self, wait=True):
        self.agent = self.cluster.start(GPUHEALTH, "agent", env=self.env, log=self.home / "agent.log")
        wait_for(lambda: not wait or self.bulletin().get("settled"))

    def stop_agent(self):
        self.agent.terminate()
        self.agent.wait()

    def reload(self):
        log = self.home / "agent.log"
        before = log.read_text().count("event=reloaded")
        self.agent.send_signal(signal.SIGHUP)
        wait_for(lambda: log.read_text().count("event=reloaded") > before)

    def stored(self):
        return json.loads((self.home / "state/findings.json").read_text())["book"]

    def bulletin(self):
        with contextlib.suppress(OSError, ValueError):
            return json.loads((self.home / "run/verdict").read_text().partition("\n\n")[2])
        return {}

    def wait_for_verdict(self, verdict):
        wait_for(lambda: self.bulletin().get("verdict") == verdict)

    @property
    def log(self):
        path = self.home / "run/slurm/hooks.log"
        return path.read_text() if path.exists() else ""

    def events(self):
        return [each["kind"] for each in self.command("slurm", "status", "--json").json["events"]]

    @property
    def reason(self):
        """None while it is in service."""
        return self.cluster.drained().get(self.name)


class Cluster:
    """A context manager. `models` has one entry a node: its GPUs, or None for a node with no hooks.

    Whatever it runs finds that `release` of Slurm installed, headers included. The new one has slurmdbd,
    except in the virtual machine. `lab` has further variables for slurm-lab.
    """

    def __init__(self, models, slurm=ENFORCE, conf="", hooks=True, release=RELEASE, lab=None):
        self._with_hooks, self.release, self._lab = hooks, release, lab or {}
        self._models, self._slurm, self._extra = models, slurm, conf
        self._stack = contextlib.ExitStack()

    def __enter__(self):
        with contextlib.ExitStack() as self._stack:
            # In memory, since Slurm syncs its state at every change.
            self.directory = Path(tempfile.mkdtemp(prefix="lab-", dir="/dev/shm"))
            self._stack.callback(shutil.rmtree, self.directory)
            self.conf = self.directory / "etc/slurm.conf"
            (self.directory / ".slurm-lab").touch()
            self._enter_namespaces()
            self._stack.callback(self._end_what_was_left)
            self.simulated = [
                Node(self, f"node{number}", model, self._slurm)
                for number, model in enumerate(self._models, 1)
                if model
            ]
            self._up()
            self._stack = self._stack.pop_all()
        return self

    def _enter_namespaces(self):
        self._enter = with_slurm = _WITH_SLURM[self.release]
        ready, log = self.directory / "network", self.directory / "network.log"
        network = "ip link set lo up && ip addr add 127.0.0.2/8 dev lo && touch $0 && exec sleep infinity"
        self.holder = self.start("unshare", "--net", "sh", "-c", network, ready, log=log)
        wait_for(lambda: ready.exists() or self.holder.poll() is not None)
        assert ready.exists(), log.read_text()
        self._enter = ["nsenter", f"--net=/proc/{self.holder.pid}/ns/net"]
        self._enter += [f"--mount=/proc/{self.holder.pid}/ns/mnt"] * bool(with_slurm)

    def _add_users(self, uids, home, binds):
        """In a mount namespace, which also has each source in `binds` at its target."""
        for name, line in {"passwd": "{0}:x:{1}:{1}::{2}:/bin/sh\n", "group": "{0}:x:{1}:\n"}.items():
            accounts = "".join(line.format(user, uid, home) for user, uid in uids.items())
            (self.directory / name).write_text(Path("/etc", name).read_text() + accounts)
            binds = {**binds, self.directory / name: f"/etc/{name}"}
        mounts = "".join(f"mount -o bind,ro '{source}' {target} && " for source, target in binds.items())
        ready = self.directory / "mounted"
        holder = self.start("unshare", "--mount", "sh", "-c", f"{mounts}touch {ready} && exec sleep infinity")
        wait_for(ready.exists, 30)
        self._enter = [*self._enter[:2], f"--mount=/proc/{holder.pid}/ns/mnt"]

    def _up(self):
        hooks = self.directory / "local/hooks"
        conf = [
            f"AuthInfo=socket={self.directory}/munge/socket,cred_expire={5 * PATIENCE}",
            "MessageTimeout=30",
            self._extra,
        ]
        conf += [
            "SchedulerParameters=sched_min_interval=0,batch_sched_delay=0,sched_interval=1,nohold_on_prolog_fail"
        ]
        for node in self.simulated:
            node.wait_for_simulation()
        if self.simulated and self._with_hooks:
            for node in self.simulated:
                node.install()
            conf += [
                f"Prolog={hooks}/prolog",
                f"Epilog={hooks}/epilog",
                f"HealthCheckProgram={hooks}/healthcheck",
            ]
        self._start_slurm(conf)

    def _start_slurm(self, conf, **settings):
        settings |= {"SLURM_LAB_CONF": "\n".join(conf), "SLURM_LAB_GPUS": "2", "SLURM_LAB_GPU_STEP": "8"}
        if self.release == NEW and not IN_VM:
            settings["SLURM_LAB_MARIADB"] = str(REPOSITORY / ".tools/mariadb")
        self._stack.callback(self.run, LAB, "down", self.directory)
        started = self.run(LAB, "up", self.directory, len(self._models), env=settings | self._lab)
        assert started.status == 0, started.err
        assert f" {self.release}." in self.slurm("scontrol", "--version")

    def __exit__(self, kind, *_):
        for node in self.simulated if kind else ():
            print(f"--- {node.name}\n{node.log}")
        self._stack.close()

    def enter_with_this_thread(self):
        """For good, so that what it starts has our network and our release of Slurm."""
        libc, clone_fs = ctypes.CDLL(None), 0x200
        assert libc.unshare(clone_fs) == 0
        for kind in ("net", "mnt"):
            with open(f"/proc/{self.holder.pid}/ns/{kind}") as namespace:
                assert libc.setns(namespace.fileno(), 0) == 0

    def processes(self, name=None):
        """Those in our network namespace, all of which we started."""
        ours, found = os.readlink(f"/proc/{self.holder.pid}/ns/net"), []
        for path in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                if os.readlink(path / "ns/net") == ours and name in (
                    None,
                    (path / "comm").read_text().strip(),
                ):
                    found.append(int(path.name))
        return sorted(found)

    def _end_what_was_left(self):
        """Repairs and tests run apart from the hook that starts them."""
        for pid in self.processes():
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)

    def start(self, *command, env=None, log=os.devnull):
        with open(log, "a") as output:
            process = subprocess.Popen(
                [*self._enter, *map(str, command)],
                env={**os.environ, **(env or {})},
                stdout=output,
                stderr=output,
            )
        self._stack.callback(process.wait)
        self._stack.callback(process.terminate)
        return process

    def run(self, *command, env=None):
        program, *arguments = [*self._enter, *["timeout", 90 * PATIENCE] * (command[0] == "srun"), *command]
        return run(*arguments, program=program, env={"SLURM_CONF": str(self.conf), **(env or {})}, cwd="/")

    def slurm(self, *command):
        done = self.run(*command)
        assert done.status == 0, done.err
        return done.out.strip()

    def nodes(self):
        return {node.name: node for node in parse_nodes(self.slurm("scontrol", "show", "nodes"))}

    def drained(self):
        """As sinfo has it, so that our own parser is not the judge."""
        lines = self.slurm(
            "sinfo", "--noheader", "--Node", "--states=drain,down", "--format=%N %E"
        ).splitlines()
        return dict(line.split(" ", 1) for line in lines)

    def submit(self, script, *options):
        out = f"--output={self.directory}/local/%j.out"
        return self.slurm("sbatch", "--parsable", "--gres=gpu:1", out, *options, f"--wrap={script}")

    def job(self, id):
        return self.slurm("scontrol", "show", "job", id)

    def set_conf(self, line):
        key = line.partition("=")[0] + "="
        kept = [each for each in self.conf.read_text().split("\n") if not each.startswith(key)]
        self.conf.write_text("\n".join([*kept, line, ""]))
        self.slurm("scontrol", "reconfigure")
