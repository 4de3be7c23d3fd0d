"""Which image a request means: the user's own container, then a saved one, then the catalogue."""

from __future__ import annotations

from gpuhealth.containers import passthrough
from gpuhealth.containers.lean import Mistake, Obstacle, allow_slow_imports, explain, say
from gpuhealth.containers.runtime import changes, saved
from gpuhealth.containers.store import records, warm

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import ModuleType
    from typing import Any

    from gpuhealth.containers.runtime.request import Request
    from gpuhealth.containers.runtime.state import Facts, Named

    Image = dict[str, Any]


def slow_images() -> ModuleType:
    allow_slow_imports()
    from gpuhealth.containers import images

    return images


def find_image(
    settings: dict[str, Any], request: Request, source: str, digest: str | None, writable: bool
) -> Image:
    image: Image = warm.cached(settings, source, digest=digest, writable=writable) or slow_images().obtain(
        settings, source, digest=digest, writable=writable, environment=request.environment, progress=say
    )
    return image


def make_pin(settings: dict[str, Any], request: Request) -> str:
    """`DIGEST` for an image, `VENDOR=DIGEST,...` for a catalogue name."""

    def resolve(source: str) -> str:
        if warm.is_file(source):
            return ""
        try:
            known = warm.resolved(settings, source)
            return str(known or slow_images().resolve(settings, source, request.environment) or "")
        except Exception:  # each node finds its own way, or says what is wrong
            return ""

    if request.name and saved.manifest(request.home, request.name):
        return ""
    if request.image:
        return resolve(request.image)
    entry = settings["catalogue"].get(request.name, {})
    digests = {source: resolve(source) for source in set(entry.values())}
    return ",".join(f"{vendor}={digests[source]}" for vendor, source in entry.items() if digests[source])


def _pinned(request: Request, vendor: str) -> str | None:
    """With no vendor, the digest for the image flag."""
    return dict(part.rpartition("=")[::2] for part in request.pin.split(",")).get(vendor) or None


def catalogue_vendor(entry: dict[str, str]) -> str:
    """Empty if the entry has nothing for this node."""
    same_for_both = len(entry) > 1 and len(set(entry.values())) == 1
    vendor = passthrough.vendor() or (next(iter(entry)) if same_for_both else "")
    return vendor if vendor in entry else ""


def choose_unnamed(settings: dict[str, Any], request: Request) -> Image:
    if not request.image:
        raise Mistake("Give an image or a container's name.")
    return find_image(settings, request, request.image, _pinned(request, ""), request.writable)


def choose(named: Named, request: Request, uses: list[Facts]) -> tuple[Image, dict[str, str]]:
    """The image, and the record to write once the container has started."""
    if not named.record and named.has_changes():
        raise Obstacle(
            f"The record of '{named.key}' is gone from this node. Copy what you need from {named.upper}, "
            f"and run `gpuhealth container remove {named.key}`."
        )
    being_written = any(use["upper"] for use in uses)
    image, record = _choose(named, request, being_written)
    return image, changes.watch(named, record, request.writable, being_written)


def _choose(named: Named, request: Request, being_written: bool) -> tuple[Image, dict[str, str]]:
    settings, record = named.node.settings, named.record
    manifest = saved.manifest(request.home, request.name)
    changed = bool(record) and (being_written or named.has_changes())
    # What a cleaner took is no change of the user's.
    is_all_saved = changes.was_cleaned(named) and (not changed or changes.are_all_in_save(named))
    own = changed or record.get("origin") == "image"
    if request.mode == "create" and (own or manifest):
        raise Mistake(f"The container '{request.name}' already exists, so it cannot be created.")

    def restored() -> tuple[Image, dict[str, str]] | None:
        """The save in place of this node's copy, unless that would lose changes."""
        if not manifest or (
            changed and (being_written or (not is_all_saved and named.has_unsaved_changes()))
        ):
            return None
        chosen = _from_save(named, request, manifest)
        named.node.discard(named.upper)
        return chosen

    if manifest and manifest["id"] != record.get("saved"):
        if chosen := restored():
            return chosen
        say(f"'{request.name}' has changes or is in use on this node, so its newer save is not used here.")
    elif is_all_saved and (chosen := restored()):
        return chosen
    if own or (manifest and record):
        if (image := _own_image(named, request, manifest)) is None:
            if chosen := restored():
                return chosen
            raise Obstacle(
                f"The saved layers under '{request.name}' are gone from this node, and from its save. Copy "
                f"what you need from {named.upper}, and run `gpuhealth container remove {request.name}`."
            )
        pin = _pinned(request, catalogue_vendor(settings["catalogue"].get(request.name, {})))
        if record["origin"] == "catalogue" and pin not in (None, record["digest"]):
            say(
                f"'{request.name}' has changes on this node, so it stays on {record['digest'][:19]}. "
                f"The catalogue's image is now {str(pin)[:19]}."
            )
        return image, record
    if request.image:
        origin, source, image = "image", request.image, choose_unnamed(settings, request)
    else:
        entry = settings["catalogue"].get(request.name, {})
        if not (vendor := catalogue_vendor(entry)):
            raise _unknown(named, request, entry)
        origin, source = "catalogue", entry[vendor]
        image = find_image(settings, request, source, _pinned(request, vendor), request.writable)
    record = {"origin": origin, "source": source, "digest": image["digest"], "added": "0"}
    inventory = warm.inventory_of(image) if image["kind"] == "sqsh" else ""
    return image, record | ({"inventory": inventory} if inventory else {})


def _base(named: Named, request: Request, record: dict[str, str], writable: bool) -> Image:
    """The very image that a container or save lies on. Its changes would not fit another."""
    settings, source, digest = named.node.settings, record["source"], record["digest"]
    if image := warm.kept(settings, saved.directory(request.home, request.name)):
        if image["digest"] == digest and not (image["shared"] and writable):
            return image
        records.close_all(image["locks"])
    try:
        image = find_image(settings, request, source, digest, writable)
    except Exception as error:
        raise _without_base(named, record, explain(error)) from None
    if image["digest"] == digest:
        return image
    # A squashfs file's digest changes when the file is only copied or touched.
    if record.get("inventory") == warm.inventory_of(image):
        return image | {"digest": digest}
    if image["kind"] == "sqsh" and "inventory" not in record:
        say(f"{source} is not the same file as when '{request.name}' was made on top of it.")
        return image
    raise _without_base(named, record, "The file now holds another image.")


def _without_base(named: Named, record: dict[str, str], reason: str) -> Obstacle:
    rescue = "On a node that has it, --container-save writes a file that needs nothing else."
    return Obstacle(
        f"'{named.key}' needs {record['source']} as it was ({record['digest'][:19]}), and this node has no "
        f"whole copy. {reason} {f'Its changes are in {named.upper}.' if named.has_changes() else rescue}"
    )


def _with_layers(settings: dict[str, Any], image: Image, paths: list[str]) -> Image:
    for path in paths:
        image = warm.cached_with_layer(settings, image, path) or slow_images().add_layer(
            settings, image, path
        )
    return image


def _from_save(named: Named, request: Request, manifest: dict[str, str]) -> tuple[Image, dict[str, str]]:
    settings, pin = named.node.settings, saved.directory(request.home, request.name)
    base = _base(named, request, manifest, request.writable)
    _keep(settings, pin, base)
    image = _with_layers(settings, base, saved.layer_paths(request.home, request.name, manifest))
    record = {key: manifest[key] for key in ("source", "digest", "added", "inventory") if key in manifest}
    return image, record | {"origin": "saved", "saved": manifest["id"]}


def _own_image(named: Named, request: Request, manifest: dict[str, str]) -> Image | None:
    """Unpacked again if need be. None if that would take layers of a save that has been replaced."""
    settings, record = named.node.settings, named.record
    image = warm.kept(settings, named.key)
    # Root's layers cannot be copied up, so a first write moves the container to the user's own.
    if image and not (image["shared"] and request.writable):
        return image
    records.close_all(image["locks"] if image else [])
    base, added = _base(named, request, record, request.writable or named.has_changes()), int(record["added"])
    if not added:
        return base
    if manifest and manifest["id"] == record.get("saved"):
        return _with_layers(settings, base, saved.layer_paths(request.home, request.name, manifest)[:added])
    mended = None if image else warm.kept(settings, named.key)
    records.close_all(base["locks"])
    return mended


def keep(named: Named, image: Image | None) -> None:
    """Makes this the name's image, which is then safe from eviction."""
    if image:
        _keep(named.node.settings, named.key, image)
    elif not warm.is_kept_as(named.node.settings, named.key, None):
        slow_images().release(named.node.settings, named.key)


def _keep(settings: dict[str, Any], name: str, image: Image) -> None:
    if not warm.is_kept_as(settings, name, image):
        slow_images().keep(settings, name, image)


def _unknown(named: Named, request: Request, entry: dict[str, str]) -> Mistake:
    if entry:
        vendor = passthrough.vendor()
        return Mistake(
            f"The catalogue has '{request.name}' for {' and '.join(entry)} GPUs, and this node has "
            f"{vendor or 'none'}. Give --container-image."
        )
    here = [key.partition(":")[0] for key in named.node.names() if key.partition(":")[2] in ("", request.job)]
    known = sorted({*here, *saved.names(request.home), *named.node.settings["catalogue"]})
    return Mistake(
        f'a container with name "{request.name}" does not exist, and --container-image is not set. '
        f"Names here: {', '.join(known) or 'none'}."
    )
