"""Random draws that depend only on a seed and on names, so that they survive restructurings."""

from __future__ import annotations

import hashlib
from collections.abc import Hashable, Sequence

import numpy as np

from streambnc.encoding.values import stable_text


def name_hashes(seed: int, member: int, names: Sequence[Hashable]) -> np.ndarray:
    texts = (f"{seed} {member} {stable_text(name)}".encode(errors="surrogatepass") for name in names)
    return np.frombuffer(b"".join(hashlib.blake2b(text, digest_size=8).digest() for text in texts), "<u8")


def priorities(child_hash: np.uint64, parent_hashes: np.ndarray) -> np.ndarray:
    """A uniform 64-bit number for each (child, parent), from the finaliser of SplitMix64."""
    mixed = parent_hashes * np.uint64(0x9E3779B97F4A7C15) + child_hash
    mixed = (mixed ^ (mixed >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ (mixed >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return mixed ^ (mixed >> np.uint64(31))
