"""How much a spec holds that could be taken away, and the specs with one thing less."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from difftest.catalog import passes, pipelines
from difftest.catalog.primitives import PRIMITIVES
from difftest.ir import traces
from difftest.ir.spec import DEFAULTS, DIALECTS, Pass, Spec


def size(spec: Spec) -> int:
    spec = pipelines.expanded(spec)
    total = len(pipelines.PIPELINES[spec.pipeline])
    for value in spec.options().values():
        total += len(value) if isinstance(value, tuple) else len(str(value).split())
    for step in spec.passes:
        total += 1 + len(step.args)
    if spec.opt_level is not None:
        total += 1  # It stands for several passes, so it must count as more than one of them.
    return total


def _each_without_one(items: tuple[Any, ...]) -> list[tuple[Any, ...]]:
    return [items[:index] + items[index + 1 :] for index in range(len(items))]


def _with_an_argument_less(step: Pass) -> Iterator[Pass]:
    """Only for a step of a trace, where every argument of a pass is an option."""
    if step.dialect != traces.DIALECT:
        return
    for key in step.args:
        is_option = not traces.is_primitive(step.name) and key != "rules"
        if is_option or key in PRIMITIVES[step.name].optional:
            yield replace(step, args={name: value for name, value in step.args.items() if name != key})


def simpler(spec: Spec) -> Iterator[Spec]:
    """Each spec with one setting fewer, or with passes in place of the pipeline or the opt level."""
    if spec.clip_float16:
        # A file may hold this setting only beside `float16`, so that one stays a setting for as long as it does.
        yield replace(spec, clip_float16=False)
        for other in simpler(replace(spec, float16=False, clip_float16=False)):
            yield replace(other, float16=True, clip_float16=True)
        return
    spec = pipelines.expanded(spec)
    for name, value in spec.options().items():
        smaller = [DEFAULTS[name]]
        if isinstance(value, tuple) and len(value) > 1:
            smaller += _each_without_one(value)
        for other in smaller:
            yield replace(spec, **{name: other})
    kind, *flags = spec.target.split()
    for fewer in _each_without_one(tuple(flags)):
        yield replace(spec, target=" ".join((kind, *fewer)))
    # From the last, since a pass may require those before it.
    for fewer in reversed(_each_without_one(spec.passes)):
        yield replace(spec, passes=fewer)
    for place, step in enumerate(spec.passes):
        for plainer in _with_an_argument_less(step):
            yield replace(spec, passes=(*spec.passes[:place], plainer, *spec.passes[place + 1 :]))
    if spec.pipeline == "target":
        yield replace(spec, pipeline="fused")
    if spec.opt_level == 3:
        for dialect in DIALECTS:
            for name in passes.added_at_level_3(dialect):
                yield replace(spec, opt_level=None, passes=(*spec.passes, Pass(dialect, name)))
