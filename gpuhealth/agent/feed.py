"""Where `top` gets its facts: from the node's agent if one answers, or else by sampling for itself."""

import os
from dataclasses import replace
from typing import Any

from gpuhealth.agent import client, holds
from gpuhealth.core.config import Config
from gpuhealth.core.errors import CannotRunError
from gpuhealth.core.paths import is_simulated
from gpuhealth.exporters import api, local_socket


class Feed:
    def __init__(self, config: Config, url: str | None) -> None:
        """A `url` that is given must answer."""
        self._config = config
        self._url = url
        self._monitor: Any = None
        self.origin = ""

    @property
    def is_own(self) -> bool:
        return self._monitor is not None

    def next(self) -> dict[str, Any]:
        if has_agent := bool(self._url) or os.path.exists(local_socket.path()):
            try:
                document = client.read_status(self._url, self._config)
                if self._url or document["simulated"] or not is_simulated():
                    self.close()
                    self.origin = f"from the agent at {self._url}" if self._url else "from the agent"
                    return document
            except CannotRunError:
                if self._url:
                    raise
        if self._monitor is None:
            from gpuhealth.agent.monitor import Monitor

            # A GPU takes one profiler, and an agent that we cannot read may be running one.
            amd = replace(self._config.amd, profiler=False if has_agent else self._config.amd.profiler)
            self._monitor, self.origin = Monitor(replace(self._config, amd=amd), stores=False), "sampled here"
        if holds.is_released():
            self._monitor.let_go()
            return api.status(self._monitor.blank(released=True))
        return api.status(self._monitor.cycle())

    def close(self) -> None:
        if self._monitor:
            self._monitor.let_go()
        self._monitor = None
