"""The context: the owner of dialects, of uniqued types and attributes, and of each registry."""

from __future__ import annotations

import threading
import warnings
from collections.abc import Callable, Hashable, Iterable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Self, TypeVar

from lect import services
from lect.errors import LectError, LectTypeError, suggestion
from lect.plugins import PluginSet, PluginWarning

# Making a context imports no more of the IR, so that a host pays for it only once it is used.
if TYPE_CHECKING:
    import typing_extensions as ext

    from lect.ir.op_kind import OpDeclaration, OpKind
    from lect.ir.storage import AbstractType, DialectBase, TypeId

    # The classes that higher layers keep in a context. `lect.IrContext` names them all.
    FoundationT = ext.TypeVar("FoundationT", default=Any)
    DialectT = ext.TypeVar("DialectT", bound=DialectBase, default=Any)
    TargetT = ext.TypeVar("TargetT", default=Any)
    KernelTableT = ext.TypeVar("KernelTableT", default=Any)
    PassT = ext.TypeVar("PassT", default=Any)
    FormatT = ext.TypeVar("FormatT", default=Any)
else:  # Defaults need typing_extensions, which is slow to import.
    FoundationT, DialectT, TargetT, KernelTableT, PassT, FormatT = map(TypeVar, "FDTKPM")


class IrContext(Generic[FoundationT, DialectT, TargetT, KernelTableT, PassT, FormatT]):
    """Holds all that IR refers to. Contexts share nothing, and their objects do not mix.

    `plugins` are modules or entry-point names. With `autoload=False` only those, and what they
    require, are loaded. A broken plugin that was not asked for is left out with a warning. With
    `strict=True` it is an error, and every plugin is examined at once.
    """

    _default: ClassVar[Any] = None
    _default_lock = threading.RLock()

    def __init__(
        self, plugins: Iterable[Any] = (), *, autoload: bool = True, strict: bool = False
    ) -> None:
        self.plugins = PluginSet(plugins, autoload, strict)
        self.uniqued: dict[Hashable, Any] = {}
        self.abstract_types: dict[TypeId, AbstractType] = {}
        self._dialects: dict[str, DialectT] = {}
        self._op_kinds: dict[OpDeclaration | str, OpKind] = {}
        self._lock = threading.RLock()
        if strict:
            _ = self.available_dialects, self.passes, self.formats, self.array_functions
            for target in self.targets:
                self.kernels(target)

    @classmethod
    def instance(cls) -> Self:
        """The default context of the process, with every installed plugin."""
        if IrContext._default is None:
            with IrContext._default_lock:
                IrContext._default = IrContext._default or IrContext()
        default: Self = IrContext._default
        return default

    @cached_property
    def available_dialects(self) -> dict[str, type[DialectT]]:
        """The dialects that plugins give. Each is registered on its first use."""
        dialects = self.plugins.table("lect_dialects")
        for dialect in dialects.values():
            names = [name for rewrite in dialect.rewrites for name in rewrite.op_names]
            names += [target for target, _ in dialect.attachments if isinstance(target, str)]
            warn_of_unknown_ops(f"the dialect {dialect.name}", names, dialects)
        return dialects

    def get_or_register_dialect(self, dialect: type[DialectT] | str) -> DialectT:
        name = dialect if isinstance(dialect, str) else getattr(dialect, "name", None)
        if not isinstance(name, str):
            raise LectTypeError(f"a dialect is given by its class or name, not as {dialect!r:.60}")
        with self._lock:
            found = self._dialects.get(name)
            cls = type(found) if found else self.available_dialects.get(name)
            if isinstance(dialect, str):
                if cls is None:
                    known = {*self.available_dialects, *self._dialects}
                    raise self.plugins.unknown("dialect", name, known)
            elif cls is None:
                self.plugins.check_usable(dialect)
                cls = dialect
            elif cls is not dialect:
                from lect.ir.storage import get_type_name

                both = f"{get_type_name(cls)} and {get_type_name(dialect)}"
                raise LectError(f"two dialects are named {name!r}: {both}")
            return found or self._register(cls)

    def _register(self, cls: type[DialectT]) -> DialectT:
        from lect.ir.storage import AbstractType, TypeId

        dialect = self._dialects[cls.name] = cls(self)
        for declared in (*cls.types.values(), *cls.attributes.values()):
            AbstractType.get(TypeId(declared), dialect)
        for target, model in cls.attachments:
            if kind := self._op_kinds.get(target):
                kind.implement(model)
        return dialect

    def get_registered_dialect(self, dialect: type[DialectT] | str) -> DialectT | None:
        self._register_literals()
        if isinstance(dialect, str):
            return self._dialects.get(dialect)
        found = self._dialects.get(dialect.name)
        return found if type(found) is dialect else None

    def get_registered_dialects(self) -> list[DialectT]:
        self._register_literals()
        return list(self._dialects.values())

    def _register_literals(self) -> None:
        """Every context has the foundation's dialect, though it loads only when it is needed."""
        for foundation in self.plugins.results("lect_foundation").values():
            self.get_or_register_dialect(foundation.literal_dialect)

    def dialect_classes(self) -> list[type[DialectT]]:
        """The dialects that are available or registered, in the order of their names."""
        classes = self.available_dialects | {d.name: type(d) for d in [*self._dialects.values()]}
        return [classes[name] for name in sorted(classes)]

    def op_kind(self, op: OpDeclaration | str) -> OpKind:
        return self._op_kinds.get(op) or self._register_op(op)

    def _register_op(self, op: OpDeclaration | str) -> OpKind:
        from lect.ir.op_kind import OpKind

        if isinstance(op, str):
            prefix, _, mnemonic = op.partition(".")
            ops = self.get_or_register_dialect(prefix).ops
            if mnemonic not in ops:
                hint = suggestion(op, [known.name for known in ops.values()])
                raise LectError(f"unknown op {op!r}{hint}")
            return self._op_kinds.get(ops[mnemonic]) or self._register_op(ops[mnemonic])
        with self._lock:
            dialect_class: Any = op.dialect
            self.get_or_register_dialect(dialect_class)
            if op not in self._op_kinds:
                kind = OpKind(self, op.name, op)
                for dialect in self.dialect_classes():
                    for target, model in dialect.attachments:
                        if target in (op, op.name):
                            kind.implement(model)
                self._op_kinds[op] = self._op_kinds[op.name] = kind
            return self._op_kinds[op]

    def attached_model(self, cls: type, interface: type) -> Callable[[Any], Any] | None:
        """The implementation of `interface` that some dialect attached to a class of types."""
        for dialect in self.dialect_classes():
            for target, model in dialect.attachments:
                if target in cls.__mro__ and issubclass(model, interface):
                    found: Callable[[Any], Any] = model
                    return found
        return None

    @cached_property
    def foundation(self) -> FoundationT:
        given = self.plugins.results("lect_foundation")
        if not given:
            raise self.plugins.missing("no plugin gives the foundation; is lect-builtin loaded?")
        if len(set(given.values())) > 1:
            raise LectError(f"the plugins {' and '.join(map(str, given))} each give a foundation")
        foundation: Callable[[Any], FoundationT] = next(iter(given.values()))
        return foundation(self)

    @cached_property
    def array_functions(self) -> dict[Any, Callable[..., Any]]:
        return self.plugins.table("lect_array_functions")

    @cached_property
    def _target_registry(self) -> Any:
        return services.target_registry(self)

    @cached_property
    def targets(self) -> dict[str, TargetT]:
        targets: dict[str, TargetT] = self._target_registry.targets
        return targets

    def find_target(self, name: str | None = None) -> TargetT:
        """The target of that name; by default, the available one of highest priority."""
        if not isinstance(name, str | None):
            raise LectTypeError(f"a target is given by its name, not as {name!r:.60}")
        target: TargetT = self._target_registry.find(name)
        return target

    def families(self, target: str | None) -> tuple[str, ...]:
        """A target's own name and then its families: all that it takes kernels and rewrites of."""
        names: tuple[str, ...] = self._target_registry.families(target)
        return names

    def kernels(self, target: str) -> KernelTableT:
        table: KernelTableT = self._target_registry.kernels(target)
        return table

    @cached_property
    def passes(self) -> dict[str, type[PassT]]:
        return services.pass_registry(self)

    @cached_property
    def formats(self) -> dict[str, FormatT]:
        return services.format_registry(self)


def context_or_default(ctx: object) -> IrContext:
    """What a public function makes of its parameter `ctx`."""
    if ctx is None:
        return IrContext.instance()
    if not isinstance(ctx, IrContext):
        raise LectTypeError(f"ctx must be an IrContext, not {type(ctx).__name__}")
    return ctx


def warn_of_unknown_ops(user: str, names: list[str], dialects: Mapping[str, Any]) -> None:
    """An op's name may be of a dialect that is not installed, or of a later version of one."""
    for name in sorted(set(names)):
        prefix, _, mnemonic = name.partition(".")
        if prefix in dialects and mnemonic not in dialects[prefix].ops:
            hint = suggestion(name, [op.name for op in dialects[prefix].ops.values()])
            message = f"{user} names the unknown op {name!r}{hint}"
            warnings.warn(message, PluginWarning, stacklevel=4)
