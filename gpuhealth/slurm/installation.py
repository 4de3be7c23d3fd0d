"""Writes the hooks and the plugin into a directory."""

import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gpuhealth.containers import settings as container_settings
from gpuhealth.core import config
from gpuhealth.core.errors import CannotRunError, UsageError
from gpuhealth.core.paths import is_simulated, write_aside_and_rename
from gpuhealth.core.slurm_settings import IdleTest, PrologTest
from gpuhealth.core.text import printable
from gpuhealth.devices.sampler import Sampler
from gpuhealth.devices.skus import SkuTable
from gpuhealth.slurm import commands, conf_lines, plugin, scripts, site
from gpuhealth.validators import plan


@dataclass(frozen=True)
class Installation:
    hooks: Mapping[str, str]
    config: str | None
    mode: str
    lines: Mapping[str, Sequence[str]]
    plugin: str | None
    problems: Sequence[str]

    def __str__(self) -> str:
        """All but the settings are comments, so that it can be pasted whole."""
        text = [
            f"# Wrote {', '.join(filter(None, [*self.hooks.values(), self.plugin]))}.",
            f"# Configuration: {self.config or 'the default'}.",
            *(f"# {problem}" for problem in self.problems),
        ]
        if self.mode == "observe":
            text.append("# Nothing is drained until it sets `slurm: {mode: enforce}`.")
        for file, lines in self.lines.items():
            text += ["", f"# For {file}:", *lines]
        text += [
            "",
            "# Slurm drains a node that lacks the hooks, so install on every compute node first.",
            f"# {conf_lines.RESTART} Then run `gpuhealth slurm doctor`.",
        ]
        return "\n".join(map(printable, text))


def _check_tests(settings: config.Config) -> None:
    """Raises UsageError now for what would otherwise fail before each job."""
    tests: list[PrologTest | IdleTest] = [*settings.slurm.prolog_tests, settings.slurm.idle_test]
    for test in tests:
        try:
            plan.choose(",".join(test.run), plan.parameters(settings, [test.parameters]))
        except UsageError as error:
            raise UsageError(f"In a test under `slurm`: {error}") from None


def _refuse_to_replace_anothers(paths: Sequence[Path]) -> None:
    for path in filter(os.path.lexists, paths):
        if not path.is_file() or scripts.MARK.encode() not in path.read_bytes():
            raise UsageError(
                f"{path} exists and is not ours, so nothing was written. Choose another --prefix."
            )


def _prepare_store(containers: dict[str, Any]) -> list[str]:
    """What went wrong."""
    from gpuhealth.containers import images

    is_the_machines_own = containers["store"] == container_settings.Containers().store
    if os.geteuid() != 0 or (is_simulated() and is_the_machines_own):
        return []
    try:
        images.prepare_store(containers)
    except (OSError, UsageError, CannotRunError) as error:
        return [f"The layer store was not prepared: {error}"]
    return []


def install(prefix: Path, config_path: Path | None, choices: plugin.Choices) -> Installation:
    settings, prefix = config.load(config_path), Path(os.path.abspath(prefix))
    _check_tests(settings)
    containers = container_settings.load(settings)
    if any(letter.isspace() or letter in '#*?["\\' for letter in str(prefix)):
        raise UsageError(
            f"Slurm cannot name a hook in '{prefix}'. Choose a --prefix with no space, # or wildcard."
        )
    if subprocess.run([*commands.GPUHEALTH, "--version"], capture_output=True).returncode:
        raise CannotRunError(
            f"`{sys.executable} -I` cannot import gpuhealth, so the hooks could not. Install it into that "
            "Python, not through PYTHONPATH or --user."
        )
    where = site.find(settings.slurm)
    paths = {hook: prefix / hook for hook in scripts.HOOKS}
    variables = scripts.carried(config.chosen_path(config_path), where)
    _refuse_to_replace_anothers([*paths.values(), prefix / plugin.CONF])
    with Sampler(settings, SkuTable(settings.skus)) as sampler:
        lines = conf_lines.advice(prefix, settings, where, sampler.sample().gpus)
    prefix.mkdir(mode=0o755, parents=True, exist_ok=True)
    for hook, path in paths.items():
        # In one step: a prolog that Slurm cannot run, even for a moment, drains the node.
        write_aside_and_rename(
            path, os.fsencode(scripts.script(hook, settings, variables, where)), durable=True, mode=0o755
        )
    written = {hook: str(path) for hook, path in paths.items()}
    try:
        built = plugin.install(prefix, where, variables, choices)
    except plugin.CannotBuildError as error:
        library, problems = None, [f"The plugin, which containers need, was not built. {error}"]
    else:
        library, problems = str(built), _prepare_store(containers)
        lines[plugin.CONF] = conf_lines.plugstack_advice(prefix / plugin.CONF, where, choices.flag_prefix)
    return Installation(
        written, variables.get("GPUHEALTH_CONFIG"), settings.slurm.mode, lines, library, problems
    )
