"""The `integer` dialect."""

import lect


class IntegerDialect(lect.Dialect):
    """Integers of any width, and quantisation. The ops take the builtin integers too."""

    name = "integer"
    lazy_signatures = True
