"""Cells that are kept as bytes: see `encoding.small_integers`."""

from __future__ import annotations

from typing import Annotated

import numpy as np

from streambnc._kernels.compiler import array_of, kernel
from streambnc._kernels.records import MISSING_BYTE, Codes, Octets

WHOLE_TYPES = (np.uint8, np.int8, np.int32, np.int64)
Wholes = Annotated[np.ndarray, *(array_of(kind, readonly=True) for kind in WHOLE_TYPES)]


@kernel
def narrow(numbers: Wholes, column: Octets) -> bool:
    too_wide: np.bool_ = np.False_
    for i in range(len(numbers)):
        too_wide |= np.uint64(numbers[i]) >= np.uint64(MISSING_BYTE)
        column[i] = numbers[i]
    return not too_wide


@kernel
def look_up(indices: Wholes, lookup: Codes, column: Octets) -> bool:
    signs = 0
    for i in range(len(indices)):
        code = lookup[np.uint8(indices[i] + 1)]
        signs |= code
        column[i] = code
    return signs >= 0
