"""A lease's token starts with the id of the process that holds it, so one range finds all of its leases."""

import os
from secrets import randbits
from uuid import UUID

RANDOM_BITS = 64

_holder: int


def this_holder() -> int:
    return _holder


def new_token() -> UUID:
    return UUID(int=_holder << RANDOM_BITS | randbits(RANDOM_BITS))


def range_of(holder: int) -> tuple[UUID, UUID]:
    return UUID(int=holder << RANDOM_BITS), UUID(int=((holder + 1) << RANDOM_BITS) - 1)


def _choose_holder() -> None:
    global _holder
    _holder = randbits(63)  # It is also the key of an advisory lock, which is a signed bigint.


_choose_holder()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_choose_holder)
