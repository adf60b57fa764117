"""Finds the users of a unit. A file is cut into units only once it is seen to hold the word that is sought."""

from __future__ import annotations

import re
from functools import cache, cached_property, lru_cache

from difftest.campaign.aiming import cpp_units, python_units
from difftest.campaign.aiming.diffs import CPP, PYTHON, Tree
from difftest.campaign.aiming.units import IN_CPP, IN_FFI, Name, Unit

# Ops, passes, importers and schedule primitives are written here. The rest of TVM has no part in telling them apart.
_SEARCHED = re.compile(r"(tvm|src|include/tvm)/(relax|relay|topi|(s_)?tir/schedule)/")
# No path runs these, and they use much that others do.
_PASSED_OVER = re.compile(
    r"/(testing|training|distributed|contrib|adreno|script)/|/frontend/(?!onnx|torch|pytorch|common)"
    r"|/torch/(fx_translator|dynamo)"
)


@lru_cache(maxsize=1024)
def units_of(place: str, text: str) -> list[Unit]:
    return (python_units if place.endswith(PYTHON) else cpp_units).units_of(place, text)


def _component(place: str) -> str:
    found = _SEARCHED.match(place)
    return found[2] if found else ""


class Sources:
    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self._units: dict[str, list[Unit]] = {}
        self._holding = cache(self._places_holding)
        self.users = cache(self._users)

    @cached_property
    def _texts(self) -> dict[str, str]:
        texts = {}
        for file in self._tree.files():
            if file.endswith((*PYTHON, *CPP)):
                place = self._tree.place_of(file)
                if _SEARCHED.match(place) and not _PASSED_OVER.search(place):
                    texts[place] = self._tree.read(file)
        return texts

    def units(self, place: str, text: str | None = None) -> list[Unit]:
        """`text` is needed for a file outside the folders that are searched."""
        if place not in self._units:
            self._units[place] = units_of(place, self._texts[place] if text is None else text)
        return self._units[place]

    def _places_holding(self, word: str) -> list[str]:
        whole_word = re.compile(rf"{re.escape(word)}\b")
        return [place for place, text in self._texts.items() if word in text and whole_word.search(text)]

    def _family(self, name: str) -> set[str]:
        """A Python class, and all that derive from it."""
        family, waiting = {name}, [name]
        while waiting:
            base = waiting.pop()
            for place in self._holding(base):
                for unit in self.units(place):
                    if base in unit.bases and unit.name not in family:
                        family.add(unit.name)
                        waiting.append(unit.name)
        return family

    def _places_for(self, unit: Unit, name: Name) -> list[str]:
        places = self._holding(name.word.rpartition(".")[2])
        if name.scope == IN_FFI:
            return places
        if name.scope != IN_CPP:
            return [place for place in places if place.endswith(PYTHON)]
        # Without namespaces, topi's `take` and Relax's are one word. Only Relay's C++ calls topi's.
        own = _component(unit.place)
        components = (own, "relay") if own == "topi" else (own,)
        places = [place for place in places if place.endswith(CPP) and _component(place) in components]
        is_declared = any(place.endswith(".h") for place in places)
        return places if is_declared else []

    def _spellings(self, unit: Unit, name: Name) -> set[Name]:
        if name.scope in (IN_CPP, IN_FFI):
            return {name}
        if unit.is_method:
            module = unit.place.removesuffix(".py").replace("/", ".")
            scopes = {*self._family(name.scope), f"{module}.{name.scope}"}
            return {Name(scope, name.word) for scope in scopes}
        # A package hands on the names of its modules: `topi.nn.pad.pad` is `topi.nn.pad` too.
        words = name.scope.split(".")
        return {Name(".".join(words[:end]), name.word) for end in range(min(2, len(words)), len(words) + 1)}

    def _users(self, unit: Unit) -> list[Unit]:
        found = []
        for name in sorted(unit.defines):
            spellings = self._spellings(unit, name)
            places = self._places_for(unit, name)
            if unit.place in self._units and unit.place not in places:
                places = [unit.place, *places]
            for place in places:
                for other in self.units(place):
                    if other is not unit and not spellings.isdisjoint(other.mentions):
                        found.append(other)
        # TVM calls a visitor's methods and a converter's `_impl_v13` itself, on behalf of whoever uses the class.
        if unit.within and not (unit.is_method and found):
            found.append(unit.within)
        return found
