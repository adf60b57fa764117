"""With this folder on PYTHONPATH, difftest's workers find no torch. The harness still does."""

import sys

if sys.orig_argv[1:] and sys.orig_argv[1].endswith("boot.py"):
    sys.modules["torch"] = None
