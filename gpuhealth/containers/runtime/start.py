"""Starts a container, or joins a running one."""

from __future__ import annotations

import marshal
import os

from gpuhealth.containers import passthrough
from gpuhealth.containers.lean import Mistake, say
from gpuhealth.containers.runtime import (
    entrypoint,
    environment,
    files,
    holder,
    kernel,
    mounts,
    names,
    rc,
    rootfs,
    seccomp,
    sharing,
    unsaved,
)
from gpuhealth.containers.runtime.fstab import parse_volumes
from gpuhealth.containers.runtime.state import Named, Node, is_visible, open_namespaces, pid_namespace
from gpuhealth.containers.runtime.tree import Tree
from gpuhealth.containers.store import records

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from gpuhealth.containers.runtime.names import Image
    from gpuhealth.containers.runtime.request import Request
    from gpuhealth.containers.runtime.state import Facts

_NAMESPACE_WORDS = {"net": "network", "ipc": "IPC", "uts": "UTS"}


def start(settings: dict[str, Any], request: Request, tied: bool = False) -> Facts:
    """Among the facts are `pid`, `namespaces`, `cwd`, `environment` and `seccomp`."""
    if request.save and (
        os.path.isdir(request.save) or not os.access(os.path.dirname(request.save), os.W_OK)
    ):
        raise Mistake(f"--container-save cannot write a file at {request.save}.")
    request.take_defaults(settings)
    unsaved.give_name(request)
    launch = Launch(Node(settings), request, tied)
    if not request.name:
        return launch.create(names.choose_unnamed(settings, request))
    with Named(launch.node, request.key) as named:
        return launch.by_name(named.read())


class Launch:
    def __init__(self, node: Node, request: Request, tied: bool) -> None:
        self.node, self.request, self.tied = node, request, tied
        # Whether home, the site's paths and the submit directory come with it.
        self.furnished = False

    def by_name(self, named: Named) -> Facts:
        request, uses = self.request, self.node.uses(named.key)
        for use in [*uses, *self._unnamed()]:
            if self._may_join(use) and (namespaces := open_namespaces(use, use["namespaces"])):
                return self._join(use, namespaces)
        if request.mode == "exec":
            where = " in this job" if uses else ""
            raise Mistake(f"The container '{request.name}' is not running{where}, so `exec` cannot join it.")
        image, record = names.choose(named, request, uses)
        if request.image and request.image != record["source"]:
            say(f"'{request.name}' was made from {record['source']}, so --container-image is ignored.")
        self.furnished = record["origin"] != "image"
        facts = self.create(image, named, uses)
        try:
            # An unchanged catalogue container follows its tag, and has no claim on an image.
            follows = record["origin"] == "catalogue" and not facts["upper"]
            names.keep(named, None if follows else image)
            named.write(record)
        except BaseException:
            holder.end(facts["pid"])
            raise
        for name in [] if uses else files.listing(named.path):
            if name.startswith("copy-") and f"{named.path}/{name}" != facts["copy"]:
                self.node.discard(f"{named.path}/{name}")
        return facts

    def _unnamed(self) -> list[Facts]:
        """The uses of the running container that the name means as JOB.STEP."""
        name = self.request.name
        if not name.startswith(f"{self.request.job}."):
            return []
        return [use for use in self.node.uses() if use.get("step_name") == name]

    def _may_join(self, use: Facts) -> bool:
        """Never another job's, whose mounts and GPUs are not ours."""
        request = self.request
        if use["job"] != request.job or request.mode not in ("auto", "exec") or not is_visible(use):
            return False
        if request.mode == "exec":
            return True
        return bool(request.job) and use["submit_directory"] in ("", request.cwd)

    def _variables(self, image: Image, ours: dict[str, str]) -> tuple[dict[str, str], dict[str, Any]]:
        request, cache = self.request, f"{self.node.run}/.passthrough"
        os.makedirs(cache, 0o700, exist_ok=True)
        plan = passthrough.plan(request.environment, ours, image, cache)
        final = environment.overlaid(ours, plan["environment"])
        for line in [*plan["warnings"], *environment.override_warning(request, image, final)]:
            say(line)
        return final, plan

    def create(self, image: Image, named: Named | None = None, uses: list[Facts] | None = None) -> Facts:
        request = self.request
        final, plan = self._variables(image, environment.compose(request, image))
        blueprint = rootfs.Blueprint(request, image, plan, named.path if named else "")
        site = list(self.node.settings["mounts"]) if self.furnished else None
        blueprint.user_mounts = mounts.of_user(request, site)
        blueprint.lender = sharing.lender(request.name, uses or [])
        blueprint.volumes = _volumes(image)
        blueprint.with_upper |= bool(blueprint.writes or blueprint.lender or (named and named.has_changes()))
        at_submit = self.furnished and mounts.can_enter_submit_directory(request)
        workdir = request.workdir or (request.cwd if at_submit else "")
        blueprint.image_workdir = "" if workdir else _workdir(image)
        program = seccomp.program(os.uname().machine, request.remap_root)

        def prepare(use: str) -> Facts:
            blueprint.place = blueprint.place or use
            blueprint.tmp = self.node.make_tmp(request.job, use)
            facts = rootfs.build(blueprint, self.node.stage)
            holder.forbid_imports()
            _enter(workdir or blueprint.image_workdir or "/")
            facts |= {"cwd": os.getcwd(), "changes": {}}
            if command := _entrypoint(image) if request.entrypoint else None:
                given = environment.for_entrypoint(request, image, final)
                facts["group"], facts["changes"], left_in = entrypoint.run(
                    command, given, program, request.entrypoint_log
                )
                facts["cwd"] = facts["cwd"] if workdir else left_in
            os.chdir("/")
            return facts | {
                "job": request.job,
                "step_name": request.step_name,
                "submit_directory": request.cwd * self.furnished,
                "namespaces": ["user", "mnt", *request.unshare],
                "upper": f"{blueprint.place}/upper" * blueprint.with_upper,
                "borrowed": bool(blueprint.lender),
                "mount_home": request.mount_home or (self.furnished and request.chosen["mount_home"] is None),
                "remap_root": request.remap_root,
                "writable": request.writable,
                "seccomp": program,
                "image": image | {"locks": []},
            }

        facts = self._hold(prepare, [*image["locks"], *blueprint.lender], blueprint.with_upper)
        return _with_variables(facts, final)

    def _join(self, use: Facts, namespaces: list[int]) -> Facts:
        request = self.request
        if lacking := [kind for kind in request.unshare if kind not in use["namespaces"]]:
            raise Mistake(
                f"'{request.name}' is already running, and not in a separate {_NAMESPACE_WORDS[lacking[0]]} "
                f"namespace. For one, use --container-name={request.name}:no_exec."
            )
        if request.mounts:
            say("ignoring --container-mounts when attaching to a running container")
        if any(wish not in (None, use.get(switch, wish)) for switch, wish in request.chosen.items()):
            say(f"'{request.name}' is running with other flags. For yours, use the mode no_exec.")
        request.remap_root = use["remap_root"]
        ours = environment.compose(request, use["image"])
        ours = environment.overlaid(ours, use["changes"]) | request.kept_variables
        final, _ = self._variables(use["image"], ours)

        def prepare(_: str) -> Facts:
            for namespace in namespaces:
                kernel.join(namespace)
            holder.forbid_imports()
            _enter(request.workdir or use["cwd"])
            cwd = os.getcwd()
            os.chdir("/")
            return use | {"group": 0, "joined_cwd": cwd}

        locks = [records.hold(os.path.dirname(layer)) for layer in use["image"]["layers"]]
        held = [*namespaces, *(lock for lock in locks if lock is not None)]
        facts = self._hold(prepare, held, bool(use["upper"]))
        return _with_variables(facts | {"cwd": facts["joined_cwd"], "changes": {}}, final)

    def _hold(self, prepare: Callable[[str], Facts], descriptors: list[int], with_upper: bool) -> Facts:
        """The descriptors pass to the holder."""
        use, lock = self.node.new_use(self.request.key)

        def in_holder() -> Facts:
            offer = sharing.Offer(use) if with_upper and self.request.name else None
            facts = {"pid_namespace": pid_namespace()} | prepare(use)
            if offer:
                offer.serve()
            return facts

        try:
            facts = holder.spawn(in_holder, use, [lock, *descriptors], self.tied)
            try:
                files.replace(f"{use}/facts", marshal.dumps(facts))
            except OSError:
                holder.end(facts["pid"])
                raise
            return facts
        finally:
            records.close_all([lock, *descriptors])


def _with_variables(facts: Facts, final: dict[str, str]) -> Facts:
    return facts | {"environment": environment.overlaid(final, facts["changes"]) | {"PWD": facts["cwd"]}}


def _workdir(image: Image) -> str:
    if image["kind"] == "sqsh":
        return rc.workdir(Tree(image["layers"][0]).read("/etc/rc"))
    return str(image["workdir"] and os.path.join("/", image["workdir"]))


def _volumes(image: Image) -> list[str]:
    if image["kind"] == "sqsh":
        return parse_volumes(Tree(image["layers"][0]).read("/etc/fstab"))
    return list(image.get("volumes", []))


def _entrypoint(image: Image) -> list[str]:
    if image["kind"] == "sqsh" and os.path.isfile("/etc/rc"):
        return ["sh", "/etc/rc"]
    return list(image["entrypoint"] or [])


def _enter(directory: str) -> None:
    try:
        os.chdir(directory)
    except OSError as error:
        raise Mistake(f"Cannot work in {directory} in the container: {error.strerror}.") from None
