"""Makes a .deb of a staged package."""

import gzip
import hashlib
import os
import shutil
import subprocess
import tempfile
import textwrap
import time
from email.utils import formatdate
from pathlib import Path

from package import HERE, MAINTAINER, Package, put

_COPYRIGHT = """\
Copyright (C) {year} The gpuhealth project

gpuhealth is under the Apache License 2.0: see /usr/share/common-licenses/Apache-2.0.
The licences of the Python and the libraries that come with it are in /usr/share/licenses/gpuhealth.
"""
_SLURM_PACKAGES = ("slurm-wlm-basic-plugins", "slurm-smd")  # Debian's, and SchedMD's


def _relations(package: Package) -> dict[str, str]:
    needs = [f"libc6 (>= {package.glibc})"]
    if not package.slurm:
        needs += ["libgcc-s1", "libstdc++6", "zlib1g"]
        return {"Depends": ", ".join(needs), "Suggests": "squashfs-tools"}
    needs.append(f"gpuhealth (= {package.full_version})")
    # Never Breaks or Conflicts, which apt would settle by removing Slurm.
    for bound in (f">= {package.slurm[0]}", f"<< {package.slurm[1]}") * package.needs_slurm_package:
        needs.append(" | ".join(f"{name} ({bound})" for name in _SLURM_PACKAGES))
    one_at_a_time = dict.fromkeys(("Provides", "Conflicts", "Replaces"), "gpuhealth-slurm-plugin")
    return {"Depends": ", ".join(needs), **one_at_a_time}


def _add_debians_files(package: Package, root: Path, seconds: int) -> None:
    log = (
        f"{package.name} ({package.full_version}) unstable; urgency=medium\n\n"
        f"  * Build gpuhealth {package.version}.\n\n -- {MAINTAINER}  {formatdate(seconds)}\n"
    )
    put(root / f"usr/share/doc/{package.name}/changelog.Debian.gz", gzip.compress(log.encode(), 9, mtime=0))
    put(
        root / f"usr/share/doc/{package.name}/copyright", _COPYRIGHT.format(year=time.gmtime(seconds).tm_year)
    )
    if not package.slurm:
        put(root / "usr/share/lintian/overrides/gpuhealth", (HERE / "files/lintian-overrides").read_bytes())
        # Debian 12's helpers look for units only in /lib.
        (root / "lib").mkdir()
        (root / "usr/lib/systemd").rename(root / "lib/systemd")


def _add_control(package: Package, root: Path, architecture: str) -> None:
    files = sorted(x for x in root.rglob("*") if x.is_file() and not x.is_symlink())
    fields = {
        "Package": package.name,
        "Version": package.full_version,
        "Architecture": architecture,
        "Maintainer": MAINTAINER,
        "Installed-Size": str(sum(x.stat().st_size // 1024 + 1 for x in files)),
        **_relations(package),
        "Section": "admin",
        "Priority": "optional",
        "Description": f"{package.summary}\n{textwrap.indent(package.description, ' ')}",
    }
    put(root / "DEBIAN/control", "".join(f"{key}: {value}\n" for key, value in fields.items()))
    sums = {x.relative_to(root): hashlib.md5(x.read_bytes(), usedforsecurity=False) for x in files}
    put(
        root / "DEBIAN/md5sums",
        "".join(f"{y.hexdigest()}  {x}\n" for x, y in sums.items() if x.parts[0] != "etc"),
    )
    for name, text in package.scripts("deb").items():
        put(root / "DEBIAN" / name, f"#!/bin/sh\n{text}", 0o755)
    if not package.slurm:
        put(root / "DEBIAN/conffiles", "".join(f"/{x}\n" for x in sums if x.parts[0] == "etc"))
        put(root / "DEBIAN/triggers", (HERE / "files/triggers").read_bytes())


def build(package: Package, output: Path, seconds: int, quick: bool) -> Path:
    architecture = subprocess.check_output(["dpkg", "--print-architecture"], text=True).strip()
    result = output / f"{package.name}_{package.full_version}_{architecture}.deb"
    with tempfile.TemporaryDirectory(dir=package.root.parent) as scratch:
        root = Path(scratch, "root")
        shutil.copytree(package.root, root, symlinks=True, copy_function=os.link)
        _add_debians_files(package, root, seconds)
        _add_control(package, root, architecture)
        command = ["dpkg-deb", "--root-owner-group", *(["-Zgzip", "-z1"] if quick else ["-Zxz"]), "--build"]
        subprocess.run([*command, root, result], check=True, stdout=subprocess.DEVNULL)
    return result
