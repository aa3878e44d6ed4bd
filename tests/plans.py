"""What tests ask of a plan."""


def setups(plan):
    return [segment for segment in plan.segments.values() if segment.is_setup]


def only_segment(plan):
    (segment,) = (segment for segment in plan.segments.values() if not segment.is_setup)
    return segment


def prepared_bytes(executable):
    """The size of what the setups have made from the constants."""
    outputs = [value for setup in setups(executable.plan) for value in setup.outputs]
    return sum(executable.data[value].nbytes for value in outputs)
