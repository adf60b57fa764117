"""Starts a worker in an interpreter where difftest is not installed. Run as a script."""

import importlib.util
import os
import sys

if __name__ == "__main__":
    # Only this package becomes importable. The folder that holds it may hold another TVM too.
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.realpath(entry) != os.path.realpath(here)]
    spec = importlib.util.spec_from_file_location(
        "difftest", os.path.join(os.path.dirname(here), "__init__.py")
    )
    assert spec and spec.loader
    sys.modules["difftest"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["difftest"])
    try:
        server = importlib.import_module("difftest.worker.server")
    except ImportError as error:  # Without NumPy it cannot even answer, so the harness reads its output.
        sys.exit(str(error))
    server.main(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3])
