"""A Fleet with ordinary users, who run Slurm's commands and a copy of the installed gpuhealth."""

import sysconfig
from pathlib import Path

from tests.support.command import wait_for
from tests.support.fleet import Fleet
from tests.support.users_python import UsersPython

USERS = {"adalove": 4242, "bobbarker": 4343, "opaline": 4444}


class UsersFleet(Fleet):
    def _up(self):
        self.directory.chmod(0o755)
        self._python = UsersPython(self.directory / "python")
        binds = {sysconfig.get_path("purelib"): self._python.libraries}
        for file, line in {"passwd": "{0}:x:{1}:{1}::/:/bin/sh\n", "group": "{0}:x:{1}:\n"}.items():
            accounts = "".join(line.format(*each) for each in USERS.items())
            (self.directory / file).write_text(Path("/etc", file).read_text() + accounts)
            binds[self.directory / file] = f"/etc/{file}"
        mounts = "".join(f"mount -o bind,ro '{source}' {target} && " for source, target in binds.items())
        ready = self.directory / "mounted"
        holder = self.start("unshare", "--mount", "sh", "-c", f"{mounts}touch {ready} && exec sleep infinity")
        wait_for(ready.exists, 30)
        self._enter = [*self._enter[:2], f"--mount=/proc/{holder.pid}/ns/mnt"]
        super()._up()

    def as_user(self, user, *command, env=None):
        ids = f"--reuid={USERS[user]}", f"--regid={USERS[user]}", "--clear-groups"
        return self.run("setpriv", *ids, *command, env=env)

    def users_gpuhealth(self, user, *arguments, node=None):
        """On that node, or else on a login node."""
        env = node.env if node else self.login
        return self.as_user(user, self._python.program, "-m", "gpuhealth", *arguments, env=env)
