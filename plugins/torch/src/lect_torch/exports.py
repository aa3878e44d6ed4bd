"""The public names of `lect_torch`, which are imported, with torch, when one is first used."""

from lect_torch.converters import ResultType
from lect_torch.custom_ops import custom_op
from lect_torch.report import Fallback, Report

__all__ = ["Fallback", "Report", "ResultType", "custom_op"]
