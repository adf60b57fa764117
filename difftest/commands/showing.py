"""A case file as text, TVMScript or Relay."""

from __future__ import annotations

from pathlib import Path

from difftest.base import documents
from difftest.base.errors import BadInput, at
from difftest.catalog.releases import WITH_RELAY
from difftest.inputs import userfiles
from difftest.ir.text import show_case
from difftest.languages import support
from difftest.languages.source import Abilities, Unsupported
from difftest.runner import installs, probing, readings
from difftest.runner.session import Session
from difftest.subjects import excerpts

FORMS = {"text": None, "tvmscript": "relax", "relay": "relay"}


def shown(file: Path, form: str) -> str:
    """Relay's own text takes TVM 0.19 to print. Without it, the Python that builds the module is shown."""
    with at(file):
        kind, data = userfiles.form_of(documents.read_text(file))
        if kind != "case":
            raise BadInput("this is not a case file")
        case, dialect = userfiles.read_case(data, None), FORMS[form]
        if dialect is None:
            return show_case(case)
        try:
            code = support.lower(case.program, dialect, Abilities()).code
        except Unsupported as error:
            raise BadInput(str(error)) from None
        if dialect == "relay" and WITH_RELAY.name in installs.names():
            with Session() as session:
                printed = readings.read(
                    session, probing.probe(installs.find(WITH_RELAY.name)), "script", code
                ).printed
            if printed:
                return printed.rstrip()
    return excerpts.standalone(code)
