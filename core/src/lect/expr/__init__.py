"""Lazy variables: ops on them compute nothing until a result is read."""

from lect.expr.layouts import CHANNEL_BLOCK, Info, Layout, convert_layout
from lect.expr.variable import Variable, constant, input

__all__ = ["CHANNEL_BLOCK", "Info", "Layout", "Variable", "constant", "convert_layout", "input"]
