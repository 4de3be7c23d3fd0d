"""What a package runs once it is unpacked: `python3 -m gpuhealth.slurm.package_setup hooks|plugin|store`.

Unlike `gpuhealth slurm install`, it needs no Slurm, no GPU and no usable configuration.
"""

import os
import sys
from collections.abc import Mapping

from gpuhealth.containers import settings as container_settings
from gpuhealth.containers.store.preparation import prepare_store
from gpuhealth.core import config
from gpuhealth.core.errors import CannotRunError, UsageError
from gpuhealth.core.paths import write_aside_and_rename
from gpuhealth.slurm import packaged, plugin, scripts, site
from gpuhealth.slurm.doctor.hook_files import Script, parse_script
from gpuhealth.slurm.site import Site

_SET_BY_THE_SCRIPT = ("SLURM_CONF", "GPUHEALTH_HOOK", "GPUHEALTH_RECEIPT")


def _settings() -> config.Config:
    try:
        return config.load()
    except UsageError:
        return config.Config()


def _ours(hook: str) -> Script | None:
    path = packaged.PREFIX / hook
    text = os.fsdecode(path.read_bytes()) if path.is_file() else ""
    script = parse_script(text) if scripts.MARK in text else None
    return script if script and script.interpreter == sys.executable else None


def _carried(earlier: Script | None, where: Site) -> Mapping[str, str]:
    if earlier is None:
        return scripts.carried(None, where)
    return {name: value for name, value in earlier.variables.items() if name not in _SET_BY_THE_SCRIPT}


def write_hooks() -> None:
    """An earlier hook of the package's keeps its variables and its time limit."""
    settings = _settings()
    found = site.find(settings.slurm)
    for hook in scripts.HOOKS:
        path, earlier = packaged.PREFIX / hook, _ours(hook)
        if earlier is None and os.path.lexists(path):
            print(f"gpuhealth: {path} is not the package's, and is kept. See `gpuhealth slurm install`.")
            continue
        conf, limit = (earlier.variables.get("SLURM_CONF"), earlier.limit) if earlier else (None, None)
        where = Site(conf or found.conf, found.node, found.scontrol)
        text = scripts.script(hook, settings, _carried(earlier, where), where, limit)
        write_aside_and_rename(path, os.fsencode(text), durable=True, mode=0o755)


def write_plugin_line() -> None:
    path = packaged.PREFIX / plugin.CONF
    if not os.path.lexists(path):
        variables = _carried(_ours("prolog"), site.find(_settings().slurm))
        write_aside_and_rename(path, plugin.conf(packaged.LIBRARY, variables, plugin.Choices()), durable=True)
    elif bytes(packaged.LIBRARY) not in path.read_bytes():
        print(f"gpuhealth: {path} names another plugin, and is kept. See `gpuhealth slurm install`.")


def make_store() -> None:
    try:
        prepare_store(container_settings.load(_settings()))
    except (UsageError, CannotRunError) as error:
        print(f"gpuhealth: the layer store was not prepared. {error}")


if __name__ == "__main__":
    packaged.PREFIX.mkdir(mode=0o755, parents=True, exist_ok=True)
    {"hooks": write_hooks, "plugin": write_plugin_line, "store": make_store}[sys.argv[1]]()
