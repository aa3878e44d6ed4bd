"""How tasks map to a GPU: each is a thread, and consecutive ones make up warps and blocks."""

from __future__ import annotations

from lect import Size

WARP = 32
BLOCK = 256
PACKET_BYTES = 16
"""The most that a thread moves with one instruction, and what every buffer is aligned to."""


def ceil_div(size: Size, step: Size) -> Size:
    return (size + step - 1) // step


def power_of_two_from(count: int) -> int:
    return 1 << max(count - 1, 0).bit_length()
