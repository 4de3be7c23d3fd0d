"""The agent's web servers and textfile, as the settings now have them."""

import contextlib
import socket
from collections.abc import Callable
from functools import partial

from gpuhealth.agent.access import Access
from gpuhealth.agent.settings import Settings
from gpuhealth.core.errors import CannotRunError
from gpuhealth.exporters import local_socket
from gpuhealth.exporters.identity import ANONYMOUS
from gpuhealth.exporters.pages import Pages
from gpuhealth.exporters.textfile import Textfile
from gpuhealth.exporters.web import Address, Server, WebConfig


class Outputs:
    def __init__(self, pages: Pages, report: Callable[[str, str], None]) -> None:
        """`report` is given the part that has a problem, and the problem."""
        self._pages = pages
        self._report = report
        self._settings: Settings | None = None
        self._server: Server | None = None
        self._serving = contextlib.ExitStack()
        self._access = Access(pages.owner)
        self._serving_locally = contextlib.ExitStack()
        self._textfile: Textfile | None = None

    @property
    def url(self) -> str | None:
        return self._server.url if self._server else None

    def _make_server(self, address: Address | socket.socket, web: WebConfig) -> Server:
        return Server(
            address,
            web,
            self._pages.answer,
            identify=self._access.identify,
            on_post=lambda path, uid: self._pages.on_post(path, uid),
            on_problem=partial(self._report, "web server"),
        )

    def _listen(self, settings: Settings) -> None:
        self._serving.close()  # first, since the new address may include the old
        self._server = None
        if settings.address:
            self._server = self._serving.enter_context(self._make_server(settings.address, settings.web))

    def _listen_locally(self) -> None:
        try:
            listener = local_socket.listen()
        except OSError as error:
            self._report("local socket", f"Cannot listen on {local_socket.path()}: {error.strerror}.")
            return
        self._serving_locally.callback(local_socket.path().unlink, missing_ok=True)
        self._serving_locally.enter_context(self._make_server(listener, WebConfig()))

    def apply(self, settings: Settings) -> None:
        """Raises CannotRunError if it cannot listen, and then goes on as before."""
        old, chosen = self._settings, settings.config.agent
        self._access.configure(settings.config.slurm)
        if old and self._server and settings.address == old.address:
            self._server.reconfigure(settings.web)
        else:
            try:
                self._listen(settings)
            except CannotRunError:
                if old:
                    self._listen(old)
                raise
        self._settings = settings
        self._pages.configure(settings.names, stale_seconds=3 * chosen.interval + 5)
        if not old:
            self._listen_locally()
        self._stop_textfile()
        if settings.textfile:
            report = partial(self._report, "textfile")
            self._textfile = Textfile(
                settings.textfile,
                chosen.textfile_interval,
                lambda: self._pages.metrics(ANONYMOUS).body,
                report,
            )

    def _stop_textfile(self) -> None:
        if self._textfile:
            self._textfile.close()
        self._textfile = None

    def close(self) -> None:
        self._serving_locally.close()
        self._serving.close()
        self._access.close()
        self._stop_textfile()
