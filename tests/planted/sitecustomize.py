"""With this folder on PYTHONPATH, Python starts with faults planted in the real TVM.

Only tests and benchmarks register such an install. PLANTED_FAULTS names the faults, with spaces between.
PLANTED_WITHOUT names packages that are to seem absent.
"""

import os
import sys

for package in os.environ.get("PLANTED_WITHOUT", "").split():
    sys.modules[package] = None

if os.environ.get("PLANTED_FAULTS"):
    import faults

    faults.plant(os.environ["PLANTED_FAULTS"].split())

if os.environ.get("PLANTED_TARGET"):
    import target_faults

    target_faults.plant(os.environ["PLANTED_TARGET"])

if os.environ.get("PLANTED_SWITCH"):
    import switched

    switched.plant()
