"""Lays out the files of each package, once for both formats."""

import gzip
import os
import shutil
import subprocess
from pathlib import Path

import elf
import manual
from package import HERE, Package, put

from gpuhealth import __version__
from gpuhealth.slurm import packaged, plugin

REPOSITORY = HERE.parent.parent

_HOME = packaged.HOME.relative_to("/")
_FILES = {
    "gpuhealth": "usr/bin/gpuhealth",
    "container-runtime": str(packaged.LAUNCHER.relative_to("/")),
    "config.yaml": "etc/gpuhealth/config.yaml",
    "tmpfiles.conf": "usr/lib/tmpfiles.d/gpuhealth.conf",
    "apparmor": "usr/share/gpuhealth/apparmor/gpuhealth-container",
}
# Not `-z now`: slurmd lacks some of srun's symbols.
_HARDENING = ("-s", "-fstack-protector-strong", "-Wl,-z,relro")
_DESCRIPTION = """\
gpuhealth tests each GPU and gives a verdict, exports what the GPUs do to
Prometheus, keeps Slurm's jobs off bad GPUs and runs those jobs in
containers. It carries its own Python, and needs no compiler or network."""
_PLUGIN_DESCRIPTION = """\
This SPANK plugin gives srun, sbatch and salloc the container flags and GPU
checks of gpuhealth. Slurm loads it only in the release that it was built
for. Compute nodes and submit hosts both need it."""


def _copy_code(home: Path) -> None:
    code = home / "packages/gpuhealth"
    shutil.copytree(REPOSITORY / "gpuhealth", code, ignore=shutil.ignore_patterns("__pycache__", ".*"))
    # By hash and unchecked, so that neither format's handling of times can make the bytecode stale.
    options = ["-q", "--invalidation-mode=unchecked-hash", "-d", str(packaged.HOME / "packages/gpuhealth")]
    subprocess.run([home / "bin/python3", "-I", "-m", "compileall", *options, code], check=True)


def _copy_documents(root: Path, runtime: Path, seconds: int) -> None:
    for name, text in manual.pages(seconds).items():
        put(root / f"usr/share/man/man1/{name}.gz", gzip.compress(text.encode(), 9, mtime=0))
    put(root / "usr/share/bash-completion/completions/gpuhealth", manual.bash_completion())
    shutil.copytree(REPOSITORY / "docs", root / "usr/share/doc/gpuhealth/manual")
    # Not under doc, which minimal systems leave out.
    shutil.copytree(runtime / "licenses", root / "usr/share/licenses/gpuhealth")
    for pattern in ("prometheus/alerts.yaml", "grafana/*.json"):
        for path in HERE.parent.glob(pattern):
            put(root / "usr/share/gpuhealth" / path.relative_to(HERE.parent), path.read_bytes())


def _finish(root: Path, name: str) -> None:
    """Modes owe nothing to the builder's umask: root refuses files that others can change."""
    put(root / f"usr/share/licenses/{name}/LICENSE", (REPOSITORY / "LICENSE").read_bytes())
    for path in (root, *root.rglob("*")):
        if not path.is_symlink():
            path.chmod(0o755 if path.is_dir() or path.parent.name in ("bin", "libexec") else 0o644)


def main_package(root: Path, runtime: Path, seconds: int) -> Package:
    shutil.copytree(runtime / "home", root / _HOME, symlinks=True)
    _copy_code(root / _HOME)
    for name, place in _FILES.items():
        put(root / place, (HERE / "files" / name).read_bytes())
    unit = (HERE.parent / "systemd/gpuhealth-agent.service").read_text()
    # In full, or a gpuhealth that pip has put in /usr/local would come first.
    unit = unit.replace("ExecStart=gpuhealth ", "ExecStart=/usr/bin/gpuhealth ")
    put(root / "usr/lib/systemd/system/gpuhealth-agent.service", unit)
    _copy_documents(root, runtime, seconds)
    _finish(root, "gpuhealth")
    return Package(
        "gpuhealth",
        __version__,
        "health agent and diagnostics for AMD and NVIDIA GPU nodes",
        _DESCRIPTION,
        root,
        elf.glibc_floor(elf.files(root)),
        "Apache-2.0 AND LicenseRef-bundled-components",
    )


def plugin_package(root: Path, headers: Path, needs_slurm_package: bool) -> Package:
    library = plugin.compile_against(Path(os.path.abspath(headers)), _HARDENING)
    if (build := plugin.build_of(library)) is None:
        raise plugin.CannotBuildError(f"The headers in {headers} name no release of Slurm.")
    year, month = build.release
    release = plugin.release_name(build.release)
    put(root / packaged.LIBRARY.relative_to("/"), library)
    _finish(root, f"gpuhealth-slurm{release}")
    return Package(
        f"gpuhealth-slurm{release}",
        __version__,
        f"container and GPU check plugin for Slurm {release}",
        _PLUGIN_DESCRIPTION,
        root,
        elf.glibc_floor(elf.files(root)),
        "Apache-2.0",
        (release, plugin.release_name((year, month + 1))),
        needs_slurm_package,
    )
