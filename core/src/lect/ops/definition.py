"""An op's definition, from which its builder, verifier and decomposition all follow."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from lect import services
from lect.callbacks import check_parameters, raised
from lect.errors import DeclarationError, LectError, VerificationError, suggestion
from lect.ir.builder import Builder, active_builder
from lect.ir.op_interfaces import Interface, IsolatedFromAbove, Pure
from lect.ir.op_kind import OpKind
from lect.ir.operation import NO_ATTRIBUTES, Operation, Region, Value
from lect.ir.storage import DialectBase
from lect.ir.type_interfaces import ShapedType
from lect.ir.types import Attribute, Type
from lect.location import caller_location
from lect.ops.instance import Instance, instantiate
from lect.ops.normal_form import normalized
from lect.ops.signature import Results, Signature
from lect.tracing.call_types import P, R, TensorFunction
from lect.tracing.tables import with_lookup_tables
from lect.tracing.tensor import Tensor, operand_values

F = TypeVar("F", bound=Callable[..., Any])

SEGMENTS = "operandSegmentSizes"
_MAX_INSTANCES = 512  # For each op, so that a long-lived context does not grow without bound.


def _is_trait(candidate: object) -> bool:
    return isinstance(candidate, type) and issubclass(candidate, Interface)


def _package_of(declared: object) -> str:
    return str(getattr(declared, "__module__", "")).partition(".")[0]


class OpDefinition(TensorFunction[P, R]):
    """What `@Dialect.op` makes of a function.

    Called on traced tensors it builds an op, on NumPy arrays it computes at once, and an operand
    with a `__lect_op__(definition, arguments, keywords)` method decides for itself.
    """

    def __init__(
        self,
        dialect: type[DialectBase],
        function: Callable[..., Any],
        mnemonic: str,
        traits: Sequence[type[Interface]] = (),
    ) -> None:
        functools.update_wrapper(self, function)
        self.dialect = dialect
        self.function = function
        self.name = f"{dialect.name}.{mnemonic}"
        self._traits = traits
        if not (dialect.lazy_signatures and _package_of(function) == _package_of(dialect)):
            self.signature = Signature(function)
        if not re.fullmatch(r"\w[\w.$]*", mnemonic):
            raise DeclarationError(f"{mnemonic!r} cannot be the name of an op", caller_location())
        if not isinstance(traits, (list, tuple)) or not all(map(_is_trait, traits)):
            message = f"op {mnemonic}: traits must be a list of subclasses of lect.Interface"
            raise DeclarationError(message, caller_location())
        self.verifiers: list[Callable[[Operation], object]] = []
        self.folders: list[Callable[..., Any]] = []
        self.normalizers: list[Callable[..., Mapping[str, Any]]] = []
        self._builder: Callable[..., tuple[Sequence[Any], dict[str, Any]]] | None = None

    @functools.cached_property
    def signature(self) -> Signature:
        return Signature(self.function, is_being_declared=False)

    @functools.cached_property
    def traits(self) -> list[type[Interface]]:
        if self.signature.results is not Results.BODY:
            return [*self._traits]
        # A body sees only the operands, so a region that it inlines can use nothing else.
        isolated = [IsolatedFromAbove] if self.signature.optional_region else []
        return [Pure, *isolated, *self._traits]

    def __repr__(self) -> str:
        return f"<op {self.name}>"

    def verifier(self, function: F) -> F:
        """Declares a further check. It takes the op, and raises a `LectError` to refuse it."""
        check_parameters(function, f"a verifier of {self.name}", ["op"])
        self.verifiers.append(function)
        return function

    def folder(self, function: F) -> F:
        """Declares a simplification that takes the op's own arguments and builds no op.

        It gives existing values or constant arrays for the results, or None to leave the op.
        """
        operands = [operand.name for operand in self.signature.operands]
        check_parameters(
            function, f"a folder of {self.name}", operands, [*self.signature.attributes]
        )
        self.folders.append(function)
        return function

    def builder(self, function: F) -> F:
        """Declares how a call's arguments become the op's, such as a function its region.

        It takes the operands as tensors and the keywords as they were given, and gives both back.
        """
        self._builder = function
        return function

    def normalizer(self, function: F) -> F:
        """Declares the normal form of attributes that can be spelt in several ways, such as axes.

        It takes the op's own arguments, and gives the new values of any attributes, by name. Ops
        are built in that form, `canonicalize` brings them to it, and patterns are compared in it.
        """
        self.normalizers.append(function)
        return function

    def _call(self, *arguments: Any, **keywords: Any) -> Any:
        builder = active_builder.get()
        if builder and not keywords and (op := self._build_from_cache(builder, arguments)):
            return self._returned(op)
        flat, segments = self._flatten(arguments, keywords)
        for operand in flat:
            if type(operand) is not Tensor and hasattr(operand, "__lect_op__"):
                return operand.__lect_op__(self, arguments, keywords)
        if builder is None:
            return services.compute_eagerly(self, flat, segments, keywords)
        return self._returned(self.build(builder, flat, segments, keywords))

    if not TYPE_CHECKING:  # Type checkers read the overloads of the base class.
        __call__ = _call

    def _build_from_cache(self, builder: Builder, arguments: Sequence[Any]) -> Operation | None:
        """The short way, for a plain op on operands of types that it has already accepted."""
        if not self.signature.is_plain or self._builder:
            return None
        values, types = [], []
        for argument in arguments:
            value = argument.value if type(argument) is Tensor else argument
            if type(value) is not Value:
                return None
            values.append(value)
            types.append(value.type)
        kind = builder.ir_context.op_kind(self)
        instance = kind.instances.get(tuple(types))
        if instance is None or instance.own_symbols:
            return None
        location = caller_location(skip=2) if builder.location is None else builder.location
        op = Operation(kind, values, instance.result_types, NO_ATTRIBUTES, (), (), location)
        return builder.block.insert(op, builder.before)

    def _returned(self, op: Operation) -> Any:
        if op.results and not self.signature.many_results:
            result = op.results[0]
            return Tensor(result) if isinstance(result.type, ShapedType) else result
        results = [Tensor(v) if isinstance(v.type, ShapedType) else v for v in op.results]
        return tuple(results) if self.signature.many_results else op

    def _flatten(
        self, arguments: tuple[Any, ...], keywords: dict[str, Any]
    ) -> tuple[Sequence[Any], Sequence[int]]:
        """The operands as one list, and how many each parameter took.

        `keywords` is left as it is: an operand that is passed by name is looked up there.
        """
        declared = self.signature.operands
        for operand in declared[: len(arguments)] if keywords else ():
            if operand.name in keywords:
                raise self._call_error(f"got the operand {operand.name!r} twice")
        if not self.signature.flexible and len(arguments) == len(declared):
            return arguments, (1,) * len(declared)
        if len(arguments) > len(declared) and not (declared and declared[-1].is_starred):
            raise self._call_error(
                f"takes the operands ({self.signature.describe_operands()}), but got "
                f"{len(arguments)}; attributes are passed by keyword"
            )
        flat: list[Any] = []
        segments = []
        for at, operand in enumerate(declared):
            given = arguments[at] if at < len(arguments) else keywords.get(operand.name)
            if operand.is_starred:
                group = list(arguments[at:])
            elif given is None and operand.arity == "one":
                raise self._call_error(f"needs the operand {operand.name!r}")
            elif operand.arity == "many":
                if not isinstance(given, Sequence | None):
                    raise self._call_error(f"the operand {operand.name!r} must be a list")
                group = list(given or ())
            else:
                group = [] if given is None else [given]
            flat += group
            segments.append(len(group))
        return flat, segments

    def _call_error(self, message: str) -> LectError:
        return VerificationError(f"{self.name}: {message}", caller_location())

    def build(
        self,
        builder: Builder,
        operands: Sequence[Any],
        segments: Sequence[int],
        keywords: Mapping[str, Any],
    ) -> Operation:
        signature = self.signature
        kind = builder.ir_context.op_kind(self)
        location = caller_location() if builder.location is None else builder.location
        try:
            values = operand_values(builder, operands)
            if self._builder:
                values, segments, keywords = self._converted(builder, values, segments, keywords)
            attributes, regions = NO_ATTRIBUTES, []
            if keywords or signature.takes_attributes or signature.regions:
                attributes = self._attributes(builder, values, keywords, segments)
                regions = [self._region(keywords, name) for name in signature.regions]
                if (optional := signature.optional_region) and keywords.get(optional) is not None:
                    regions.append(self._region(keywords, optional))
            instance = self._instance(kind, values, attributes, regions)
            if signature.results is not Results.GIVEN:
                types = instance.fresh_result_types()
            elif "results" in keywords:
                types = keywords["results"]
                types = (types,) if isinstance(types, Type) else types
            else:
                raise LectError("needs its result types, as `results=`")
        except LectError as error:
            if not error.message.startswith(f"{self.name}: "):
                error.message = f"{self.name}: {error.message}"
            error.location = location or error.location
            raise
        op = Operation(kind, values, types, attributes, regions, (), location)
        return builder.block.insert(op, builder.before)

    def _converted(
        self,
        builder: Builder,
        values: Sequence[Value[Any]],
        segments: Sequence[int],
        keywords: Mapping[str, Any],
    ) -> tuple[list[Value[Any]], Sequence[int], dict[str, Any]]:
        assert self._builder is not None
        operands = [Tensor(v) if isinstance(v.type, ShapedType) else v for v in values]
        names = {operand.name for operand in self.signature.operands}
        others = {name: value for name, value in keywords.items() if name not in names}
        with builder:
            given, others = self._builder(*self.signature.arguments(operands, segments), **others)
        flat, segments = self._flatten(tuple(given), others)
        return operand_values(builder, flat), segments, others

    def _attributes(
        self,
        builder: Builder,
        operands: Sequence[Value],
        keywords: Mapping[str, Any],
        segments: Sequence[int],
    ) -> dict[str, Attribute]:
        signature = self.signature
        for name in keywords:
            given_results = name == "results" and signature.results is Results.GIVEN
            if name not in signature.python.parameters and not given_results:
                raise LectError(
                    f"has no attribute {name!r}{suggestion(name, signature.attributes)}"
                )
        values = signature.keywords(keywords, builder.ir_context)
        if self.normalizers:
            values = normalized(self.normalizers, signature, operands, segments, values)
        if signature.flexible > 1:
            values[SEGMENTS] = tuple(segments)
        convert = builder.ir_context.foundation.attribute
        return {name: convert(value) for name, value in values.items() if value is not None}

    @staticmethod
    def _region(keywords: Mapping[str, Any], name: str) -> Region:
        region = keywords.get(name)
        if not isinstance(region, Region) or region.parent is not None:
            raise LectError(f"needs a new Region as {name!r}; `lect.trace_region` makes one")
        return region

    def _instance(
        self,
        kind: OpKind,
        operands: Sequence[Value],
        attributes: Mapping[str, Attribute],
        regions: Sequence[Region],
    ) -> Instance:
        signature, types = self.signature, [operand.type for operand in operands]
        signature.named_regions(regions)
        attributes = attributes if signature.takes_attributes else NO_ATTRIBUTES
        key = (*types, *attributes.items())
        is_cached = not regions or signature.results is Results.BODY
        if regions and is_cached:
            key += (regions[0].structure(),)
        instance = kind.instances.get(key) if is_cached else None
        if instance is None:
            given = self._declared(attributes)
            segments = signature.segments(len(types), given.get(SEGMENTS))
            instance = with_lookup_tables(
                self.function,
                lambda f: instantiate(
                    kind.ir_context, f, signature, types, segments, given, regions
                ),
            )
            # A key must not keep a program's weights alive.
            if is_cached and all(attribute.interned for attribute in attributes.values()):
                if len(kind.instances) >= _MAX_INSTANCES:
                    kind.instances.clear()
                kind.instances[key] = instance
        return instance

    def instance(self, op: Operation) -> Instance:
        """The result types and the body that the op's function gives for `op`."""
        return self._instance(op.kind, op.operands, op.attributes, op.regions)

    def inline(self, op: Operation, operands: Sequence[Value]) -> list[Value[Any]] | None:
        """Builds the body of `op` on other operands of the same types. None if it has no body."""
        instance = self.instance(op)
        if instance.body is None:
            return None
        return Builder.current().inline(instance.body, operands, instance.symbols_of(op))

    def arguments(self, op: Operation, operands: Sequence[Any]) -> list[Any]:
        """`operands`, which stand for those of `op`, grouped as the op's function takes them."""
        if not self.signature.flexible:
            return list(operands)
        segments = self.signature.segments(len(operands), op.attribute(SEGMENTS))
        return self.signature.arguments(operands, segments)

    def keywords(self, op: Operation) -> dict[str, Any]:
        """The attributes of `op` as the op's function takes them, defaults included."""
        if not self.signature.attributes:
            return {}
        return self.signature.keywords(self._declared(op.attributes), op.ir_context)

    def normal_keywords(self, op: Operation, keywords: dict[str, Any]) -> dict[str, Any]:
        """The normal form of `keywords`, for the operands of `op`."""
        if not self.normalizers:
            return keywords
        segments = self.signature.segments(len(op.operands), op.attribute(SEGMENTS))
        return normalized(self.normalizers, self.signature, op.operands, segments, keywords)

    def _declared(self, attributes: Mapping[str, Attribute]) -> dict[str, Any]:
        """Other attributes may be weights, which cost time to unpack."""
        names = (*self.signature.attributes, SEGMENTS)
        return {name: attributes[name].to_python() for name in names if name in attributes}

    def verify(self, op: Operation) -> None:
        instance = self.instance(op)
        if self.signature.results is not Results.GIVEN:
            instance.check_results(op)
        else:
            self.signature.check_results([result.type for result in op.results])
        try:
            for model in op.kind.checked_interfaces:
                model(op).verify()
            if any(check(op) is False for check in self.verifiers):
                raise LectError("its verifier refuses it")
        except LectError:
            raise
        except Exception as error:
            raise raised("its verifier", error) from error
