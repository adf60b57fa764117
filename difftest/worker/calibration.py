"""Calibration on the fast route. TVM would make a stock build for each set of inputs."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from difftest.worker import paths
from difftest.worker.compat import relay
from difftest.worker.paths import Runner


def built_by(cheap_build: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Runner]:
    """The path, with one cheap build in place of TVM's own. If that build fails, TVM's own is tried."""

    def path(mod: Any, target: Any) -> Runner:
        collect, stock_build = paths.relay_calibration(mod, target), relay.build_module.build
        built: list[Any] = []

        def build(collector: Any, **options: Any) -> Any:
            if not built:
                try:
                    built.append(cheap_build(collector, target))
                except Exception:
                    built.append(stock_build(collector, **options))
            return built[0]

        def run(inputs: list[Any]) -> Any:
            relay.build_module.build = build
            try:
                return collect(inputs)
            finally:
                relay.build_module.build = stock_build

        return run

    return path
