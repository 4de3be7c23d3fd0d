"""A Fleet with ordinary users, who run Slurm's commands and a copy of the installed gpuhealth."""

import sysconfig

from tests.support.fleet import Fleet
from tests.support.users_python import UsersPython

USERS = {"adalove": 4242, "bobbarker": 4343, "opaline": 4444}


class UsersFleet(Fleet):
    def _up(self):
        self.directory.chmod(0o755)
        self._python = UsersPython(self.directory / "python")
        self._add_users(USERS, "/", {sysconfig.get_path("purelib"): self._python.libraries})
        super()._up()

    def as_user(self, user, *command, env=None):
        ids = f"--reuid={USERS[user]}", f"--regid={USERS[user]}", "--clear-groups"
        return self.run("setpriv", *ids, *command, env=env)

    def users_gpuhealth(self, user, *arguments, node=None):
        """On that node, or else on a login node."""
        env = node.env if node else self.login
        return self.as_user(user, self._python.program, "-m", "gpuhealth", *arguments, env=env)
