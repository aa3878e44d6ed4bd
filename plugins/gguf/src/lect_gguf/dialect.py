"""The `gguf` dialect."""

import lect


class GgufDialect(lect.Dialect):
    """The block formats of GGUF files. Each type has the name of its format, in lower case."""

    name = "gguf"
