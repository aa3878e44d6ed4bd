"""The C library's functions, called lane by lane."""

from __future__ import annotations

from llvmlite import ir

from lect_cpu.math.lanes import I32, Lanes, where


def call(name: str, *operands: Lanes) -> Lanes:
    """Apply the function that is called `name` for doubles, in a loop that keeps the code short."""
    x = operands[0]
    builder, element = x.builder, x.value.type.element
    entry = builder.block
    loop, after = (builder.append_basic_block(f"{name}.{part}") for part in ("lane", "done"))
    builder.branch(loop)

    builder.position_at_end(loop)
    lane, partial = builder.phi(I32), builder.phi(x.value.type)
    arguments = [builder.extract_element(operand.value, lane) for operand in operands]
    scalar = x.call(f"{name}f" if x.width == 32 else name, element, *arguments).value
    result = builder.insert_element(partial, scalar, lane)
    next_lane = builder.add(lane, I32(1))
    builder.cbranch(builder.icmp_unsigned("<", next_lane, I32(len(x))), loop, after)
    for phi, first, following in ((lane, I32(0), next_lane), (partial, x.value, result)):
        phi.add_incoming(first, entry)
        phi.add_incoming(following, loop)

    builder.position_at_end(after)
    return x.holding(result)


def unless(rare: Lanes, usual: Lanes, name: str, *operands: Lanes) -> Lanes:
    """`usual`, but libm's result in the lanes that are `rare`. If none is, it costs one branch."""
    builder = usual.builder
    flags = builder.bitcast(rare.value, ir.IntType(len(rare)))
    entry = builder.block
    with builder.if_then(builder.icmp_unsigned("!=", flags, flags.type(0)), likely=False):
        # Only those lanes change, so that no result depends on its neighbours in the vector.
        mended = where(rare, call(name, *operands), usual)
        detour = builder.block
    result = builder.phi(usual.value.type)
    result.add_incoming(usual.value, entry)
    result.add_incoming(mended.value, detour)
    return usual.holding(result)
