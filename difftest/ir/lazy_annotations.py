"""TVMScript with `TypeVar` dimensions can be read only if Python leaves its annotations unevaluated.

The import that asks for that must come first in a file, and a module's code is often put after other code.
So within such code the import is a comment, as TVM itself prints it, and whatever runs or saves the code acts on it.
"""

from __future__ import annotations

import re

LAZY = "from __future__ import annotations"


def commented(code: str) -> str:
    return re.sub(f"(?m)^{LAZY}", f"# {LAZY}", code)


def are_lazy(code: str) -> bool:
    return f"# {LAZY}" in code or "TypeVar(" in code
