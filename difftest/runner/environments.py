"""Adds installs: builds the pinned environment of a release, or registers a user's own interpreter."""

from __future__ import annotations

import importlib.util
import os
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Callable
from pathlib import Path

from difftest.base.errors import BadInput, HarnessError, unknown
from difftest.catalog.releases import RELEASES, Release
from difftest.runner import installs, probing
from difftest.runner.installs import Install

_NUMPY = ("numpy==2.4.6", "ml_dtypes==0.6.0")


def run_or_raise(*command: str | Path) -> None:
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(command, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if done.returncode:
        raise HarnessError(f"`{' '.join(map(str, command))}` failed:\n{(done.stdout + done.stderr)[-1500:]}")


def _pip(environment: Path) -> tuple[str | Path, ...]:
    return environment / "bin/python", "-m", "pip", "install", "--only-binary", ":all:"


def _build(release: Release, environment: Path) -> None:
    run_or_raise(sys.executable, "-m", "venv", environment)
    pip = _pip(environment)
    if release.third_party:
        pins = environment / "pins.txt"
        pins.write_text(release.hashed_pins)
        run_or_raise(*pip, "--no-deps", "--require-hashes", "-r", pins)
        run_or_raise(*pip, *_NUMPY, *release.requirements)
    else:
        run_or_raise(*pip, f"apache-tvm=={release.tvm}", f"apache-tvm-ffi=={release.ffi}", *_NUMPY)
    _add_frameworks(release, environment)


def _add_frameworks(release: Release, environment: Path) -> None:
    """What the importers and the converter need."""
    if release.onnx:
        run_or_raise(*_pip(environment), f"onnx=={release.onnx}", *_NUMPY)
    # torch is large, so borrow ours, and onnx with it. A .pth entry comes after the environment's own packages.
    torch = importlib.util.find_spec("torch")
    if torch and torch.origin:
        packages = Path(sysconfig.get_path("purelib", "venv", {"base": str(environment)}))
        lines = [str(Path(torch.origin).parent.parent)]
        if not release.ffi:
            lines.append(
                "import sys; sys.modules['tvm_ffi'] = None"
            )  # Ours lies there too, and is not this TVM's.
        (packages / "torch.pth").write_text("\n".join(lines) + "\n")


def add_release(release: str, say: Callable[[str], None]) -> Install:
    """Build the environment, unless it is there and works. What an interrupted run left is discarded."""
    if release not in RELEASES:
        raise BadInput(f"{unknown('release', release, RELEASES)} For any other build, give --python.")
    environment = installs.install_dir(release) / "env"
    install = Install(release, str(environment / "bin/python"), pinned=True)
    with installs.lock(release):
        if release in installs.names():
            if not installs.find(release).pinned:
                raise BadInput(f"{release} names a build of yours; `difftest tvm remove {release}` first")
            try:
                if not {"relax.onnx", "relax.torch"} <= probing.probe(install).survey.importers.keys():
                    say(f"Adding onnx and torch to TVM {release}.")
                    _add_frameworks(RELEASES[release], environment)
                    probing.probe(install, again=True)
                return install
            except HarnessError as error:
                say(f"{error}\nBuilding it again.")
        (install.dir / "install.json").unlink(missing_ok=True)
        shutil.rmtree(install.dir, ignore_errors=True)
        say(f"Installing TVM {release} in {environment}. {RELEASES[release].notice}".strip())
        _build(RELEASES[release], environment)
        probing.probe(install, again=True)
        installs.save(install)
    return install


def add_interpreter(name: str, python: str) -> Install:
    """Register an interpreter as it is. It is recorded only if it passes the self-check."""
    if name == installs.DEFAULT:
        raise BadInput("`default` is the TVM in difftest's own environment; choose another name")
    found = shutil.which(os.path.expanduser(python))
    if found is None:
        raise BadInput(f"{python}: no such executable")
    # Not resolved: a virtual environment is recognised by the link's own place.
    install = Install(name, os.path.abspath(found), installs.locating_env())
    with installs.lock(name):
        if name in installs.names() and installs.find(name).pinned:
            raise BadInput(f"{name} names a pinned release; `difftest tvm remove {name}` first")
        probing.probe(install, again=True)
        installs.save(install)
    return install
