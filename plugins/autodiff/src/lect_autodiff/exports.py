"""The public names of `lect_autodiff`, which are imported when one of them is first used."""

from lect_autodiff.dialect import Differentiable, stop_gradient
from lect_autodiff.functions import grad, value_and_grad, vjp
from lect_autodiff.programs import differentiate

__all__ = ["Differentiable", "differentiate", "grad", "stop_gradient", "value_and_grad", "vjp"]
