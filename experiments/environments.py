"""Other code to measure: a source package from PyPI, or a git revision of this repository."""

import site
import subprocess
import sys
import sysconfig
import tarfile
import tempfile
import venv
from pathlib import Path

from platformdirs import user_cache_path

from tests.paths import ROOT

CACHE = user_cache_path("optimize-experiments")


def source_package(name: str, version: str) -> Path:
    """The unpacked package. It is fetched once, so change only a copy of it."""
    folder = CACHE / "sources" / f"{name}-{version}"
    if folder.exists():
        return folder
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        download = ["download", "--quiet", "--no-deps", "--no-binary", name, "--dest", scratch]
        subprocess.run([sys.executable, "-m", "pip", *download, f"{name}=={version}"], check=True)
        (packed,) = Path(scratch).iterdir()
        with tarfile.open(packed) as archive:
            archive.extractall(scratch, filter="data")
        Path(scratch, packed.name.removesuffix(".tar.gz")).rename(folder)
    return folder


def revision_python(revision: str) -> str:
    """A Python with that revision's code and this environment's libraries."""
    commit = subprocess.check_output(["git", "rev-parse", "--short", revision], cwd=ROOT, text=True).strip()
    folder = CACHE / "revisions" / commit
    code, environment = folder / "code", folder / "environment"
    code.mkdir(parents=True, exist_ok=True)
    archive = subprocess.check_output(["git", "archive", commit], cwd=ROOT)
    subprocess.run(["tar", "-x"], input=archive, cwd=code, check=True)
    venv.create(environment, symlinks=True)
    paths = [code, code / "metrics", code / "server", *site.getsitepackages()]
    packages = sysconfig.get_path("purelib", vars={"base": environment})
    Path(packages, "revision.pth").write_text("".join(f"{path}\n" for path in paths))
    return str(environment / "bin" / "python")
