"""Starts a worker in an interpreter where difftest is not installed. Run as a script."""

import importlib
import os
import sys
import types

if __name__ == "__main__":
    # Only this package becomes importable. The folder that holds it may hold another TVM too.
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.realpath(entry) != os.path.realpath(here)]
    package = sys.modules["difftest"] = types.ModuleType("difftest")
    package.__path__ = [os.path.dirname(here)]
    try:
        server = importlib.import_module("difftest.worker.server")
    except ImportError as error:  # Without NumPy it cannot even answer, so the harness reads its output.
        sys.exit(str(error))
    server.main(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3])
