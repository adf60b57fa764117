"""Hypothesis's settings for a test in which each example costs a compile.

`@settings` and `@seed` work by setting attributes of a test, whose names are private, and `@settings` refuses to be
applied twice. So each is applied to a stand-in, which shows what to read on the test and what to replace.
"""

from __future__ import annotations

import ast
import inspect
import secrets
import textwrap
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import hypothesis
from hypothesis import HealthCheck, Phase

EXAMPLES = {"dev": 50, "ci": 200, "nightly": 2000}

_SLOW = (
    HealthCheck.too_slow,
    HealthCheck.filter_too_much,
    HealthCheck.data_too_large,
    HealthCheck.large_base_example,
)


def _attributes_from(decorator: Callable[[Any], Any]) -> dict[str, Any]:
    return dict(vars(decorator(lambda: None)))


def _own(test: Any, decorator: Callable[[Any], Any], value: object) -> Any:
    """What the test has in the place where the decorator puts `value`."""
    for name, stored in _attributes_from(decorator).items():
        if stored is value:
            return getattr(test, name, None)
    return None


def _leaves_the_count_out(test: Any) -> bool:
    """Whether its `@settings(...)` is seen to give no `max_examples`. The object does not tell given from inherited."""
    try:
        function: Any = ast.parse(textwrap.dedent(inspect.getsource(test.hypothesis.inner_test))).body[0]
    except (OSError, SyntaxError, TypeError):
        return False
    for call in getattr(function, "decorator_list", ()):
        if isinstance(call, ast.Call) and ast.unparse(call.func).endswith("settings"):
            keywords = {keyword.arg for keyword in call.keywords}  # None stands for **.
            return not call.args and keywords.isdisjoint({"max_examples", "parent", None})
    return False


def _has_own_count(test: Any, own: hypothesis.settings) -> bool:
    default = hypothesis.settings()
    if own.max_examples != default.max_examples:
        return True
    is_decorated = _attributes_from(default).keys() <= vars(test).keys()
    return is_decorated and not _leaves_the_count_out(test)


@contextmanager
def tuned(test: Any, settings: Mapping[str, Any], seed_is_forced: bool) -> Iterator[object]:
    """No deadline and no shrinking, for this one run of this one test. Yields its seed, if it has one.

    The test's own `max_examples` and `@seed` stay. Without a seed, Hypothesis replays the last failure.
    """
    if not hypothesis.is_hypothesis_test(test):
        yield None
        return
    default, marker = hypothesis.settings(), object()
    own = _own(test, default, default) or default
    seed = _own(test, hypothesis.seed(marker), marker)
    if seed_is_forced or seed is None:
        seed = settings.get("seed")
    if seed is None and settings["profile"] == "nightly":
        seed = secrets.randbelow(10**9)
    changed = hypothesis.settings(
        own,
        max_examples=own.max_examples if _has_own_count(test, own) else EXAMPLES[settings["profile"]],
        deadline=None,
        phases=[phase for phase in own.phases if phase not in (Phase.shrink, Phase.explain)],
        report_multiple_bugs=False,
        suppress_health_check=[*{*own.suppress_health_check, *_SLOW}],
    )
    before, replaced = dict(vars(test)), _attributes_from(changed)
    vars(test).update(replaced)
    if seed is not None:
        hypothesis.seed(seed)(test)
    try:
        yield seed
    finally:
        for name in replaced:
            del vars(test)[name]
        vars(test).update(before)
