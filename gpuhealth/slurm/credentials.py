"""A command's side of MUNGE: a credential for each request to an agent, where this machine can make one."""

from typing import Any

from gpuhealth.core.munge import MungeError
from gpuhealth.core.slurm_settings import Slurm
from gpuhealth.exporters import identity
from gpuhealth.slurm import private_data, site


class Credentials:
    """After one failure it makes no more, since a munged that hangs would cost seconds each time."""

    def __init__(self, settings: Slurm) -> None:
        self._socket = private_data.munge_socket(site.find(settings))
        self._problem = ""

    def try_once(self) -> None:
        """So that a munged that hangs does not use up the agents' deadline."""
        self.headers(("0.0.0.0", 0), "")

    def headers(self, address: Any, path: str) -> dict[str, str]:
        """`address` is the agent's, as getpeername() gives it."""
        if address and not self._problem:
            try:
                return {identity.CREDENTIAL_HEADER: identity.make_credential(address, path, self._socket)}
            except (MungeError, OSError) as error:
                self._problem = str(error)
        return {}

    def explained(self, why: str) -> str:
        """An agent's reason for withholding, with our own where that is the cause."""
        if self._problem and identity.ANONYMOUS.withheld in why:
            return f"{why.rstrip('.')}. MUNGE does not work here: {self._problem}"
        return why
