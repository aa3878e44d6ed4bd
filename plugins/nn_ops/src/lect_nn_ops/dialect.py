"""The `nn` dialect."""

import lect


class NnDialect(lect.Dialect):
    """Tensor operators. They never promote types: operands that mix must be cast first."""

    name = "nn"
    lazy_signatures = True
