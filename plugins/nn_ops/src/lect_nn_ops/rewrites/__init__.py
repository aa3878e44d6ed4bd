"""The dialect's rewrites. Importing a module declares those that it holds."""

from lect_nn_ops.rewrites import (  # noqa: F401
    attention,
    blocks,
    broadcasts,
    casts,
    channel_shuffle,
    channels_last,
    constants,
    convolutions,
    identities,
    log_softmax,
    normal_forms,
    packed,
    pooling,
    products,
    transposes,
)
