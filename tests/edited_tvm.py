"""A copy of the installed TVM under git, laid out as a checkout. Its libraries are links to the installed ones."""

import importlib.util
import shutil
import subprocess
from pathlib import Path

INSTALLED = Path(importlib.util.find_spec("tvm").origin).parent
_LINKED = ("lib", "lib64", "3rdparty", "include", "src", "web")


class Checkout:
    def __init__(self, root: Path):
        self.root, self.package = root, root / "python/tvm"
        # With their dates kept, the sources need not be compiled again.
        shutil.copytree(
            INSTALLED, self.package, ignore=lambda at, _: _LINKED if Path(at) == INSTALLED else ()
        )
        for name in _LINKED:
            (self.package / name).symlink_to(INSTALLED / name)
        (root / ".gitignore").write_text("__pycache__\n")
        self.git("init", "--initial-branch=main")
        self.commit()

    def git(self, *args):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
        done = subprocess.run(
            ["git", *identity, *args], cwd=self.root, check=True, capture_output=True, text=True
        )
        return done.stdout.strip()

    def commit(self):
        self.git("add", "--all")
        self.git("commit", "--message", "A step")

    def edit(self, file, old, new):
        """`file` is relative to the package."""
        text = (self.package / file).read_text()
        assert old in text, (file, old)
        (self.package / file).write_text(text.replace(old, new, 1))

    def write(self, file, text):
        """`file` is relative to the root."""
        (self.root / file).parent.mkdir(parents=True, exist_ok=True)
        (self.root / file).write_text(text)
