"""The three dialects of this plugin.

`builtin` and `func` are exactly MLIR's, whose tools refuse ops that they do not know there. What
lect adds is in `lect`.
"""

import lect


class BuiltinDialect(lect.Dialect):
    name = "builtin"


class FuncDialect(lect.Dialect):
    name = "func"


class LectDialect(lect.Dialect):
    name = "lect"
