"""Attention as one op."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import lect
import lect_kernel as kernel
from lect import LectError, Region, Size, Tensor, Value
from lect_kernel import experimental as kx
from lect_nn_ops.dialect import NnDialect
from lect_nn_ops.ops.elementwise import isnan, select
from lect_nn_ops.ops.indexing import iota
from lect_nn_ops.ops.linear import matmul
from lect_nn_ops.ops.normalization import softmax
from lect_nn_ops.ops.reductions import reduce_max
from lect_nn_ops.ops.views import broadcast_to
from lect_nn_ops.ops.widening import widened
from lect_nn_ops.shapes import broadcast_shapes, common_element, require_broadcast, require_rank

if TYPE_CHECKING:
    Score: TypeAlias = Callable[..., Any] | Region
else:
    Score = Region  # The op's builder makes one of a function.


@NnDialect.op
def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    captures: Sequence[Tensor] = (),
    *,
    scale: float = 1.0,
    causal: bool = False,
    window: Size | None = None,
    score: Score | None = None,
    zeros_for: Literal["hidden", "nan"] | None = None,
) -> Tensor:
    """softmax(score(query @ key.mT * scale) + mask) @ value, over the keys that are not hidden.

    The leading axes broadcast, and on the last of them each head of the keys and values serves a
    group of the queries' heads. Beside f32 queries, keys and values may be narrower.
    `mask` is floats, which may be f32 beside narrower queries, or bools that hide where false.
    `causal` aligns the last query with the last key, and hides the keys after each query.
    `window=n` is causal, and keeps each query's n latest keys. `score(s, *indices)` is a formula
    that changes one score. The op holds it as a region, from the scores and `captures` to scores.
    A query whose scores are all -inf gives NaN, or zeros with `zeros_for="hidden"`. With "nan",
    so does every query whose weights would be NaN.
    """
    element = common_element(query, kinds="f")
    for x in (key, value):
        if common_element(x, kinds="f").carrier is not element:
            common_element(query, x)
    *_, queries, keys = score_shape(query, key)
    key, value = (_for_each_head(widened(x), query) for x in (key, value))
    scores = matmul(widened(query), key.mT) * scale
    if isinstance(score, Region):
        scores = _changed(scores, score, captures)
    elif captures:
        raise LectError("has captures, but no `score` that reads them")
    if mask is not None:
        if mask.element_type is not element.carrier:
            common_element(query, mask)
        require_broadcast(mask.shape, scores.shape)
        scores = scores + widened(mask)
    if window is not None:
        lect.require(window - 1, f"the window must hold a key or more, not {window}")
    if band := Band.of(query, key, causal, window):
        scores = select(
            band.holds(iota(count=queries)[:, None], iota(count=keys)), scores, -math.inf
        )
    weights = softmax(scores)
    result = matmul(weights, value)
    if zeros_for == "hidden":
        result = select(reduce_max(scores, axes=[-1], keepdims=True) == -math.inf, 0, result)
    elif zeros_for == "nan":
        result = select(isnan(reduce_max(weights, axes=[-1], keepdims=True)), 0, result)
    return result.astype(element)


@dataclass(frozen=True)
class Band:
    """The keys that a causal query sees: query i sees key `i + offset`, and those before it."""

    offset: Size
    window: Size | None

    @classmethod
    def of(cls, query: Tensor, key: Tensor, causal: bool, window: Size | None) -> Band | None:
        is_banded = causal or window is not None
        return cls(key.shape[-2] - query.shape[-2], window) if is_banded else None

    def holds(self, query: Any, key: Any) -> Any:
        """For indices, which are scalars or tensors."""
        age = query + self.offset - key
        return age >= 0 if self.window is None else (age >= 0) & (age < self.window)


def group_size(query: Tensor, shared: Tensor) -> Size:
    """How many heads of the queries share a head of the keys or values, without broadcasting."""
    heads, fewer = (x.shape[-3] if x.ndim > 2 else 1 for x in (query, shared))
    if heads in (0, 1) or fewer in (0, 1):
        return 1
    if isinstance(heads, int) and isinstance(fewer, int) and heads % fewer:
        raise LectError(f"cannot share {fewer} heads of keys or values among {heads} of queries")
    # Free sizes that are not known to divide must be equal, as on any axis that broadcasts.
    return heads // fewer if heads // fewer * fewer == heads else 1


def batch_shape(query: Tensor, *shared: Tensor) -> tuple[Size, ...]:
    """The leading axes of the queries, broadcast against those of keys or values."""
    for x in (query, *shared):
        require_rank(x, 2)
    shapes = [x.shape[:-2] if group_size(query, x) == 1 else (*x.shape[:-3], 1) for x in shared]
    return broadcast_shapes(query.shape[:-2], *shapes)


def score_shape(query: Tensor, key: Tensor) -> tuple[Size, ...]:
    return *batch_shape(query, key), query.shape[-2], key.shape[-2]


def is_matrix(value: Value[Any]) -> bool:
    """Whether a mask has an element for each query and key, and so is quadratic in size."""
    return len(value.type.shape) >= 2 and 1 not in value.type.shape[-2:]


def _for_each_head(shared: Tensor, query: Tensor) -> Tensor:
    if (group := group_size(query, shared)) == 1:
        return shared
    *batch, heads, count, depth = shared.shape
    copies = broadcast_to(shared[..., None, :, :], shape=[*batch, heads, group, count, depth])
    return copies.reshape(*batch, query.shape[-3], count, depth)


def _changed(scores: Tensor, score: Region, captures: Sequence[Tensor]) -> Tensor:
    arguments = [x.value for x in (scores, *captures)]
    if [a.type for a in score.block.arguments] != [a.type for a in arguments]:
        raise LectError(f"`score` must take the scores, {scores.type}, and then the captures")
    results = lect.Builder.current().inline(score.block, arguments)
    if [result.type for result in results] != [scores.type]:
        raise LectError(f"`score` must give one {scores.type}")
    return Tensor(results[0])


@attention.builder
def _with_score_as_region(
    query: Any, key: Any, value: Any, mask: Any, captures: Sequence[Any], **keywords: Any
) -> tuple[Sequence[Any], dict[str, Any]]:
    """A mask of bools becomes part of `score`, so a kernel that knows only floats declines it."""
    score = keywords.get("score")
    visible = mask if isinstance(mask, Tensor) and mask.element_type.kind == "b" else None
    if (score is None and visible is None) or {type(query), type(key)} != {Tensor}:
        return (query, key, value, mask, captures), keywords
    if not (score is None or isinstance(score, Region) or (callable(score) and not captures)):
        raise LectError("takes a function as `score`, which finds its own captures")
    shape, element = score_shape(query, key), common_element(query, kinds="f").carrier
    if visible is not None:
        require_broadcast(visible.shape, shape)
    if callable(score):
        band = Band.of(query, key, keywords.get("causal", False), keywords.get("window"))
        score = _traced(score, query.ir_context.foundation.tensor_type(shape, element), band)

    def change(scores: Tensor) -> Tensor:
        scores = scores if score is None else _changed(scores, score, captures)
        return scores if visible is None else select(visible, scores, -math.inf)

    region = lect.trace_region(change, query.ir_context.foundation.tensor_type(shape, element))
    for op in reversed(score.block) if score is not None and score.parent is None else ():
        op.erase()  # They would stay among the users of what they capture.
    operands = query, key, value, mask if visible is None else None, _isolate(region)
    return operands, {**keywords, "score": region}


def _traced(function: Callable[..., Any], scores: lect.ShapedType, band: Band | None) -> Region:
    try:
        inspect.signature(function).bind(*range(1 + len(scores.shape)))
    except TypeError:
        message = f"must take a score and its {len(scores.shape)} indices into {list(scores.shape)}"
        raise LectError(f"the function `score` {message}") from None

    def region_of(function: Callable[..., Any]) -> Region:
        def element(x: Tensor, *indices: Any) -> Any:
            s = kernel.element(x, indices)
            changed = kernel.scalar(function(s, *indices), s.element)
            # For a hidden key the formula may read out of range, which `where` makes harmless.
            return kx.where(band.holds(*indices[-2:]), changed, s) if band else changed

        return lect.trace_region(
            lambda x: kernel.compute(x.shape, lambda *i: element(x, *i)), scores
        )

    return lect.with_lookup_tables(function, region_of)


def _isolate(region: Region) -> list[Tensor]:
    """Makes arguments of what the region uses from outside, and gives those values.

    Work that does not need the scores moves out first, unless it would then store a matrix.
    """
    block, builder = region.block, lect.Builder.current()
    for op in list(block)[:-1]:
        used = [x.op.parent if x.op else x.owner for inner in op.walk() for x in inner.operands]
        if not (block in used or (op.has(lect.Elementwise) and is_matrix(op.result))):
            builder.insert(op)
    arguments = {value: block.add_argument(value.type) for value in region.captures()}
    for op in (inner for top in block for inner in top.walk()):
        op.set_operands([arguments.get(value, value) for value in op.operands])
        op.location = lect.Location()  # Its errors are then those of the attention.
    return [Tensor(value) for value in arguments]
