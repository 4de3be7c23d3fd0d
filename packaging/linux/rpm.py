"""Makes an .rpm of a staged package."""

import os
import platform
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from package import MAINTAINER, Package

# rpmbuild must neither strip nor compile the files, nor offer our private libraries to other packages.
_SPEC = """\
%global __os_install_post %{{nil}}
%global _build_id_links none
%global _binary_filedigest_algorithm 8
%global _binary_payload {payload}
%global _buildhost localhost
Name: {package.name}
Version: {package.version}
Release: {package.revision}
Summary: {summary}
License: {package.licenses}
Packager: {maintainer}
AutoReqProv: no
{relations}

%description
{package.description}

{scripts}
%files
%defattr(-,root,root,-)
{files}
"""
_MARKS = {"etc": "%config(noreplace) ", "usr/share/doc": "%doc ", "usr/share/licenses": "%license "}


def _relations(package: Package) -> Iterator[str]:
    yield f"Requires: glibc >= {package.glibc}"
    if not package.slurm:
        yield "Requires: libgcc_s.so.1()(64bit), libstdc++.so.6()(64bit), libz.so.1()(64bit)"
        yield "Requires: coreutils, grep"
        yield "Requires(pre,preun,postun,posttrans): coreutils"
        return
    yield f"Requires: gpuhealth = {package.full_version}"
    yield "Requires(preun,posttrans): sed"
    yield "Provides: gpuhealth-slurm-plugin"
    yield "Conflicts: gpuhealth-slurm-plugin"
    if package.needs_slurm_package:
        yield "Requires: (slurm >= {} with slurm < {})".format(*package.slurm)


def _files(package: Package) -> Iterator[str]:
    for path in sorted(package.root.rglob("*")):
        name = path.relative_to(package.root)
        if path.is_symlink() or not path.is_dir():
            yield next((y for x, y in _MARKS.items() if name.is_relative_to(x)), "") + f'"/{name}"'
        elif any(part.startswith("gpuhealth") for part in name.parts):
            yield f'%dir "/{name}"'


def build(package: Package, output: Path, quick: bool) -> Path:
    spec = _SPEC.format(
        package=package,
        payload="w1.zstdio" if quick else "w6.xzdio",
        summary=package.summary[0].upper() + package.summary[1:],
        maintainer=MAINTAINER,
        relations="\n".join(_relations(package)),
        scripts="".join(f"%{x}\n{y.replace('%', '%%')}\n" for x, y in package.scripts("rpm").items()),
        files="\n".join(_files(package)),
    )
    result = output / f"{package.name}-{package.full_version}.{platform.machine()}.rpm"
    with tempfile.TemporaryDirectory(dir=package.root.parent) as scratch:
        shutil.copytree(package.root, f"{scratch}/root", symlinks=True, copy_function=os.link)
        Path(scratch, "spec").write_text(spec)
        places = {"_topdir": scratch, "_tmppath": scratch, "_dbpath": f"{scratch}/db", "_rpmdir": scratch}
        command = ["rpmbuild", "-bb", "--quiet", "--buildroot", f"{scratch}/root", f"{scratch}/spec"]
        subprocess.run([*command, *(f"--define={x} {y}" for x, y in places.items())], check=True)
        shutil.move(Path(scratch, platform.machine(), result.name), result)
    return result
