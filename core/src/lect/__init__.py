"""lect: a tensor compiler that is extended with `pip install`."""

from typing import TYPE_CHECKING

# All that making a context takes, the entry modules of plugins included.
from lect import assembly, moved  # noqa: F401
from lect.errors import LectError as LectError
from lect.execution.target import Target as Target
from lect.hooks import hookimpl as hookimpl
from lect.hooks import hookspec as hookspec
from lect.lazy import lazy_exports as lazy_exports

if TYPE_CHECKING:
    from lect.exports import *  # noqa: F403
else:
    from lect.ir.context import IrContext as IrContext

    __getattr__, __dir__ = lazy_exports(__name__)
