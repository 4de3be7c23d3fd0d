"""An unprivileged user's node, driven as the Slurm plugin and the command line drive it."""

import contextlib
import json
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

from gpuhealth.containers.runtime.kernel import END
from tests.support.command import Run, wait_for
from tests.support.images import Image, base_layer, directory, file, layer, symlink

UID, EXTRA_GROUP = 4321, 4322
AS_USER = ["setpriv", f"--reuid={UID}", f"--regid={UID}", f"--groups={EXTRA_GROUP}"]
ENTRYPOINT = (
    '#!/bin/sh\necho starting\nexport FROM_ENTRYPOINT="saw $FLAVOUR"\nunset SPARE\ncd /opt\nexec "$@"\n'
)
CALL = """
import json, sys
from gpuhealth.containers import settings
from gpuhealth.containers.runtime import api
from gpuhealth.core import config, errors
function, *arguments = json.loads(sys.argv[1])
try:
    result = getattr(api, function)(settings.load(config.load()), *arguments)
except (errors.UsageError, errors.CannotRunError) as error:
    sys.exit(f"{type(error).__name__}: {error}")
sys.exit(result if function == "run" else print(json.dumps(result)))
"""


def standard_image(version="1"):
    top = {
        "version": version,
        "entry": file(ENTRYPOINT, 0o755),
        "srv/old/file": "old",
        "usr/lib": directory(),
        "usr/lib/libimage": "image's",
        "lib": symlink("usr/lib"),
        "up": symlink("../../../../.."),
        "loop": symlink("loop"),
    }
    variables = {"FLAVOUR": "image", "SPARE": "1"}
    return Image([base_layer(), layer(top)], variables, ["/entry"], "/workspace", compression=None)


def has_ended(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] == "Z"
    except OSError:
        return True


@dataclass
class Container:
    site: "Site"
    flags: dict
    answer: list
    err: str

    def __getitem__(self, key):
        return dict(self.answer)[key]

    @property
    def pid(self):
        return int(self["pid"])

    @property
    def environment(self):
        return dict(value.split("=", 1) for key, value in self.answer if key == "environment")

    def attempt(self, script):
        joins = [f"--{'mount' if name == 'mnt' else name}" for name in self["namespaces"].split(",")]
        command = ["nsenter", f"--target={self.pid}", *joins, "--preserve-credentials", "/bin/env", "-i"]
        command += [f"{name}={value}" for name, value in self.environment.items()]
        return self.site.as_user(*command, "/bin/sh", "-ec", f'cd "$0"; {script}', self["cwd"])

    def sh(self, script):
        done = self.attempt(script)
        assert done.status == 0, done.err
        return done.out.strip()

    def namespace(self, name):
        return os.readlink(f"/proc/{self.pid}/ns/{name}")

    def end(self, number=END):
        os.kill(self.pid, number)
        self.site.holders.remove(self.pid)
        wait_for(lambda: has_ended(self.pid), 10, 0.002)


class Site:
    def __init__(self, top, users, python):
        self.top, self.python, self.holders, self.prefix = top, python, [], []
        top.chmod(0o755)
        users.chmod(0o755)
        self.home, self.submit, self.data = (self.directory(users / x) for x in ("home", "submit", "data"))
        self.tmp = self.directory("tmp")
        self.image = str(standard_image().oci_archive(top / "image.tar"))
        self.config = self.configure("node")

    def directory(self, name):
        (path := self.top / name).mkdir(exist_ok=True)
        os.chown(path, UID, UID)
        return path

    def configure(self, node, **more):
        """Another store is as good as another node."""
        catalogue = {name: {} for name in ("pytorch", "jax", "vllm", "sglang")} | more.pop("catalogue", {})
        section = {"store": str(self.directory(node)), "catalogue": catalogue} | more
        (path := self.top / f"{node}.yaml").write_text(json.dumps({"containers": section}))
        return path

    def uses(self, node="node"):
        return sorted((self.top / node / f"user-{UID}/run").glob("[!.]*"))

    def environment(self, config=None):
        return {
            "PATH": "/usr/sbin:/usr/bin:/sbin:/bin",
            "HOME": str(self.home),
            "TMPDIR": str(self.tmp),
            "GPUHEALTH_ROOT": str(self.top / "host"),
            "GPUHEALTH_CONFIG": str(config or self.config),
        }

    def as_user(self, *command, config=None, input=""):
        done = subprocess.run(
            [*self.prefix, *AS_USER, *map(str, command)],
            env=self.environment(config),
            input=input,
            capture_output=True,
            text=True,
            timeout=60,
            cwd=self.submit,
        )
        assert "Traceback" not in done.stderr
        assert "Internal error" not in done.stderr
        return Run(done.returncode, done.stdout, done.stderr)

    def entry(self, verb, variables=(), python=(), **flags):
        job = {"HOME": self.home, "USER": "ada", "PATH": "/host/bin", **dict(variables)}
        flags = {"job": 1, "cwd": self.submit, "config": self.config, "scope": "global"} | flags
        flags["environment"] = [f"{name}={value}" for name, value in job.items()]
        request = "".join(
            f"{key.replace('_', '-')}={value}\0"
            for key, values in flags.items()
            for value in (values if isinstance(values, list) else [values])
        )
        entry = self.python.package / "containers/entry.py"
        return self.as_user(self.python.program, "-I", "-S", *python, entry, verb, input=request)

    def start(self, **flags):
        flags = flags if "name" in flags else {"image": self.image} | flags
        done = self.entry("start", **flags)
        assert done.status == 0, done.err
        container = Container(self, flags, [x.split("=", 1) for x in done.out.split("\0")[:-1]], done.err)
        self.holders.append(container.pid)
        assert self.prefix or "being copied" not in done.err
        return container

    def once(self, script, **flags):
        container = self.start(**flags)
        try:
            return container.sh(script)
        finally:
            container.end()

    def refusal(self, **flags):
        done = self.entry("start", **flags if "name" in flags else {"image": self.image} | flags)
        if done.status == 0:
            self.holders.append(int(done.out.split("\0")[0].removeprefix("pid=")))
        assert (done.status != 0, done.out) == (True, "")
        return done.err.splitlines()[-1]

    def command(self, function, *arguments):
        return [str(self.python.program), "-I", "-c", CALL, json.dumps([function, *arguments])]

    def call(self, function, *arguments, **options):
        return self.as_user(*self.command(function, *arguments), **options)

    def end_holders(self):
        for pid in self.holders:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, END)
        wait_for(lambda: all(map(has_ended, self.holders)), 10, 0.002)
        self.holders.clear()
