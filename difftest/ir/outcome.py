"""The paths through TVM, and what came of running a case on one."""

from __future__ import annotations

from dataclasses import dataclass

from difftest.ir.dtypes import Array

# A finding is filed under the first path that shows it, so the most ordinary ones come first.
PATHS = (
    "relax.vm",
    "relax.vm-compiled",
    "relax.reload",
    "relax.json",
    "relax.text",
    "relax.oplist",
    "relax.pyfunc",
    "relay.vm",
    "relay.graph",
    "relay.reload",
    "relay.graph-reload",
    "relay.json",
    "relay.text",
    "relay.oplist",
    "relay.interpreter",
    "relay.pyfunc",
    "relay.calibration",
)

OPLISTS = ("relax.oplist", "relay.oplist")
CALIBRATION = "relay.calibration"
# These paths derive another module from the one before any pass, and run it on this executor.
BUILT_ON = {"relax.oplist": "relax.vm", "relay.oplist": "relay.vm", CALIBRATION: "relay.graph"}
# The stage in which difftest's own exporter and importer run. A failure there says nothing about TVM.
OWN_STAGE = "op list"

# A reloaded binary must give the very bits of the one that was saved.
RELOADS = {"relax.reload": "relax.vm", "relay.reload": "relay.vm", "relay.graph-reload": "relay.graph"}
RELOADED = {original: path for path, original in RELOADS.items()}

SYMPTOMS = ("wrong-value", "wrong-shape", "wrong-dtype", "crash", "timeout", "error", "round-trip")


def dialect_of(path: str) -> str:
    return path.partition(".")[0]


@dataclass(frozen=True, eq=False)
class Outcome:
    """status: `ok`, `unsupported`, `skipped`, or the symptom `error`, `crash`, `timeout` or `round-trip`.

    results: for each input set, the tensors returned, flattened. A round trip that was structurally
    equal and was not compiled again has none.
    message: with `ok`, a fault on the way that counts only if the results show no other.
    """

    status: str
    stage: str = ""
    message: str = ""
    results: tuple[tuple[Array, ...], ...] = ()
