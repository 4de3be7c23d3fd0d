"""Making the store and its areas ready for writing."""

import os
import secrets
import stat
from contextlib import suppress
from typing import Any

from gpuhealth.containers.store import places
from gpuhealth.containers.store.area import Area
from gpuhealth.containers.store.disk import explained, require_local
from gpuhealth.containers.store.merged import status
from gpuhealth.core.errors import CannotRunError, UsageError

Settings = dict[str, Any]


def prepare_store(settings: Settings) -> None:
    """As root: makes the store a sticky directory of root's, even if a user made it first."""
    if os.geteuid() != 0:
        raise UsageError("Only root can prepare the layer store for all users.")
    if settings["store"] == places.DEFAULT_STORE:
        _move(places.TEMPORARY_STORE, places.DEFAULT_STORE)
    _open_to_all(settings["store"])


def _move(old: str, new: str) -> None:
    """In one step, with a link for running containers. Across file systems it stays, and serves its users."""
    if (found := status(old)) is None or not stat.S_ISDIR(found.st_mode):
        return
    with suppress(OSError, CannotRunError):
        _open_to_all(old)
        if os.lstat(old).st_uid == 0:  # so nobody else can put another in its place
            os.rename(old, new)
            os.symlink(new, old)


def _open_to_all(store: str) -> None:
    with explained(store):
        parent = os.path.dirname(store)
        if not os.path.lexists(store):
            places.make_directory(store, 0o1777)
        found = status(store)
        if found and stat.S_ISDIR(found.st_mode) and places.is_trusted(parent):
            descriptor = os.open(store, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
            try:
                _take_over(store, descriptor)
            finally:
                os.close(descriptor)
    if not places.is_trusted(store):
        raise CannotRunError(f"Cannot prepare the layer store {store}: a user can change where it leads.")


def _take_over(store: str, descriptor: int) -> None:
    found = os.fstat(descriptor)
    if (found.st_uid, stat.S_IMODE(found.st_mode)) == (0, 0o1777):
        return
    # A slip in the configuration must not open /etc or a home directory to everyone.
    if any(not name.startswith(("user-", "shared")) for name in os.listdir(descriptor)):
        raise CannotRunError(f"{store} holds other files. Give containers.store a directory of its own.")
    os.fchown(descriptor, 0, 0)
    os.fchmod(descriptor, 0o1777)


def own_area(settings: Settings) -> Area:
    """Ready for writing."""
    area = Area(places.own_area(settings))
    require_local(os.path.dirname(area.path))
    with explained(area.path):
        area.create()
    return area


def shared_area(settings: Settings) -> Area:
    """Ready for writing."""
    if os.geteuid() != 0:
        raise UsageError("Only root can share an image between users.")
    require_local(settings["store"])
    prepare_store(settings)
    directory, problem = f"{settings['store']}/shared", ""
    with explained(directory):
        if not places.shared_area(settings):
            if os.path.lexists(directory):
                os.rename(directory, f"{directory}-refused-{secrets.token_hex(4)}")
            problem = places.make_directory(directory, 0o755)
        if (path := places.shared_area(settings)) is None:
            raise CannotRunError(f"Cannot share images: {problem or f'{directory} is not root-owned'}.")
        area = Area(path, shared=True)
        area.create()
    return area
