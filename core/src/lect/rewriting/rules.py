"""What `@Dialect.rewrite` makes of a function."""

from __future__ import annotations

import functools
import inspect
import typing
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from types import NoneType, UnionType
from typing import Any

import numpy as np

from lect.callbacks import check_parameters
from lect.errors import DeclarationError, LectError, suggestion
from lect.ir.op_interfaces import Interface
from lect.ir.operation import Operation, Value
from lect.ir.type_interfaces import ShapedType
from lect.location import Location, caller_location
from lect.ops.definition import OpDefinition
from lect.program import Program
from lect.rewriting.editing import Replacement, editable_ops, propose
from lect.rewriting.matching import Match, Matcher, describe, is_single
from lect.rewriting.patterns import Pattern
from lect.rewriting.phases import check_pass_name
from lect.tracing.tensor import Tensor

MATCH = "match"
_MISMATCH = object()


@dataclass(frozen=True)
class NearMiss:
    """An op that a rewrite starts to match, and why it does not apply there."""

    op: Operation
    reason: str

    def __str__(self) -> str:
        return f"{self.op.location}: {self.op.name}: {self.reason}"


@dataclass(frozen=True)
class RewriteOptions:
    phases: tuple[str, ...]
    benefit: int
    target: str | None
    when: Callable[..., Any] | None
    shared: bool

    def __post_init__(self) -> None:
        for phase in self.phases or [""]:
            check_pass_name(phase)
        if not isinstance(self.benefit, int):
            message = f"a benefit is an integer, not {self.benefit!r}"
            raise DeclarationError(message, caller_location())
        if self.when is not None and not callable(self.when):
            raise DeclarationError(f"`when` is a function, not {self.when!r}", caller_location())


class Rewrite:
    """A function that gives what can stand for an op's results, or None. Calling calls it."""

    op_names: Collection[str] = ()
    """The ops that it is declared for."""
    depth = 2
    """How many levels of ops it looks at, and so how far from a change it is tried again."""

    def __init__(self, dialect: str, function: Callable[..., Any], options: RewriteOptions) -> None:
        functools.update_wrapper(self, function)
        self.function = function
        self.name = f"{dialect}.{function.__name__}"
        self.options = options
        code = inspect.unwrap(function).__code__
        self.location = Location(code.co_filename, code.co_firstlineno)

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self.function(*arguments, **keywords)

    def __str__(self) -> str:
        return f"the rewrite {self.name}"

    def starts_at(self, op: Operation, matcher: Matcher) -> bool:
        """Whether this rewrite is for ops of the same kind as `op`."""
        raise NotImplementedError

    def propose(self, op: Operation, matcher: Matcher) -> Replacement | None:
        """Builds a replacement in front of `op`, or else leaves the reason with `matcher`."""
        raise NotImplementedError

    def explain(self, program: Program) -> list[NearMiss]:
        """Why this rewrite does not apply at each op where it might, the nearest miss first."""
        matcher = Matcher(program.ir_context)
        misses = []
        for op in editable_ops(program.module):
            if self.starts_at(op, matcher):
                matcher.forget_failure()
                if replacement := self.propose(op, matcher):
                    replacement.discard()
                else:
                    misses.append((matcher.progress, NearMiss(op, matcher.reason())))
        return [miss for _, miss in sorted(misses, key=lambda pair: -pair[0])]

    def _attempt(
        self, match: Match, matcher: Matcher, call: Callable[[Callable[..., Any]], Any]
    ) -> Replacement | None:
        when, reason = self.options.when, "its function declined"

        def build() -> Any:
            nonlocal reason
            holds = when is None or call(when)
            if isinstance(holds, Tensor):
                raise LectError(
                    "its condition gave a tensor; to get the value of a constant, annotate the "
                    "rewrite's parameter as float, int or np.ndarray"
                )
            if holds:
                return call(self.function)
            reason = "its condition is false"
            return None

        replacement = propose(match.root, self, build)
        if replacement is None:
            matcher.fail(match, lambda: reason, complete=True)
        return replacement

    def _declaration_error(self, message: str) -> DeclarationError:
        return DeclarationError(f"{self}: {message}", self.location)


class OpRewrite(Rewrite):
    """Gets each op of some definitions, names or traits."""

    def __init__(
        self, dialect: str, function: Callable[..., Any], options: RewriteOptions, roots: Any
    ) -> None:
        super().__init__(dialect, function, options)
        self.op_names = names = set[str]()
        self._traits: list[type[Interface]] = []
        for root in roots if isinstance(roots, (tuple, list)) else [roots]:
            if isinstance(root, (OpDefinition, str)):
                names.add(root if isinstance(root, str) else root.name)
            elif isinstance(root, type) and issubclass(root, Interface):
                self._traits.append(root)
            else:
                raise self._declaration_error(
                    f"it must be for a pattern, ops or traits, not {root!r:.60}"
                )
        check_parameters(function, str(self), ["op"])
        if options.when:
            check_parameters(options.when, f"the condition of {self}", ["op"])

    def starts_at(self, op: Operation, matcher: Matcher) -> bool:
        return op.name in self.op_names or any(map(op.has, self._traits))

    def propose(self, op: Operation, matcher: Matcher) -> Replacement | None:
        return self._attempt(Match((op,)), matcher, lambda function: function(op))


class PatternRewrite(Rewrite):
    """Gets, by name, what the parameters of a pattern are bound to wherever it fits."""

    def __init__(
        self,
        dialect: str,
        function: Callable[..., Any],
        options: RewriteOptions,
        pattern: Pattern,
    ) -> None:
        super().__init__(dialect, function, options)
        self._pattern = pattern
        try:
            self._hints = typing.get_type_hints(function)
        except (TypeError, NameError) as error:
            raise self._declaration_error(str(error)) from None
        self.depth = self._pattern.depth
        self._parameters = {
            f: list(inspect.signature(f).parameters) for f in (function, options.when) if f
        }
        known = [*self._pattern.names, MATCH]
        for name in (name for names in self._parameters.values() for name in names):
            if name not in known:
                raise self._declaration_error(
                    f"its pattern has no {name!r}{suggestion(name, known)}"
                )

    def starts_at(self, op: Operation, matcher: Matcher) -> bool:
        try:
            forms = matcher.forms(self._pattern.root)
        except LectError as error:
            raise self._declaration_error(error.message) from None
        return any(form.definition is op.definition for form in forms)

    def propose(self, op: Operation, matcher: Matcher) -> Replacement | None:
        index = matcher.forms(self._pattern.root)[0].index
        matches = matcher.matches(self._pattern.root, op.results[index], Match())
        while found := self._next(matches):
            match = Match(tuple(dict.fromkeys(found.ops)), found.bindings)
            arguments = self._arguments(match, matcher)
            if arguments is None or not (
                self.options.shared or _has_no_outside_uses(match, matcher)
            ):
                continue
            call = functools.partial(self._call, arguments)
            if replacement := self._attempt(match, matcher, call):
                return replacement
        return None

    def _next(self, matches: Iterator[Match]) -> Match | None:
        try:
            return next(matches, None)
        except (LectError, TypeError) as error:  # What only a context can show about a pattern.
            raise self._declaration_error(getattr(error, "message", str(error))) from error

    def _call(self, arguments: dict[str, Any], function: Callable[..., Any]) -> Any:
        return function(**{name: arguments[name] for name in self._parameters[function]})

    def _arguments(self, match: Match, matcher: Matcher) -> dict[str, Any] | None:
        arguments: dict[str, Any] = {MATCH: match}
        for name, found in match.bindings.items():
            hint = self._hints.get(name, Any)
            arguments[name] = _as_annotated(found, hint)
            if arguments[name] is _MISMATCH:
                wanted = _WANTED.get(hint, hint)
                reason = f"{name!r} must be {wanted}, not {describe(found)}"
                matcher.fail(match, reason.__str__, complete=True)
                return None
        return arguments


_WANTED = {
    Tensor: "a tensor",
    np.ndarray: "a constant",
    float: "a constant of one real number",
    int: "a constant of one integer",
}


def _as_annotated(found: Any, hint: Any) -> Any:
    """A bound operand in the form that its annotation asks for. An attribute stays as it is."""
    origin, options = typing.get_origin(hint), typing.get_args(hint)
    if origin in (typing.Union, UnionType):
        forms = (_as_annotated(found, option) for option in options)
        return next((form for form in forms if form is not _MISMATCH), _MISMATCH)
    if isinstance(found, list):
        items = [_as_annotated(item, options[0] if options else Any) for item in found]
        return _MISMATCH if any(item is _MISMATCH for item in items) else items
    if found is None:
        return None if hint in (NoneType, Any) else _MISMATCH
    if not isinstance(found, Value):
        return found
    if hint is NoneType or not isinstance(found.type, ShapedType) or (origin or hint) is Value:
        return _MISMATCH if hint in (NoneType, *_WANTED) else found
    if (origin or hint) not in (np.ndarray, float, int):
        return Tensor(found)
    if hint not in (float, int):
        return _MISMATCH if (array := found.constant) is None else array
    if is_single(found) and found.type.element_type.kind in ("fiu" if hint is float else "iu"):
        return hint(found.constant.item())
    return _MISMATCH


def _has_no_outside_uses(match: Match, matcher: Matcher) -> bool:
    """Whether the inner ops die with the root, so that the replacement repeats no work."""
    kept: Sequence[Any] = list(match.bindings.values())
    for result in (result for op in match.ops[1:] for result in op.results):
        outside = result.other_user(match.ops)
        if outside is not None and not any(result is value for value in kept):
            reason = f"{describe(result)} is also used by {outside.name}"
            matcher.fail(match, reason.__str__, complete=True)
            return False
    return True
