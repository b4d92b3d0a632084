"""The pgmpy class of conditional networks. Importing this imports pgmpy."""

from __future__ import annotations

import warnings
from collections.abc import Hashable
from typing import Any

from pgmpy.models import DiscreteBayesianNetwork

from streambnc.export.errors import ExportError


class ConditionalNetwork(DiscreteBayesianNetwork):
    """Gives the class posterior once its `factor_nodes` are observed, as `to_evidence` has them."""

    factor_nodes: frozenset[Hashable] = frozenset()

    def active_trail_nodes(self, variables: Any, observed: Any = None, include_latents: bool = False) -> Any:
        # pgmpy's exact inference starts here. Without the factors it would ignore the features in silence.
        if isinstance(observed, list) and not self.factor_nodes.issubset(observed):
            warnings.warn(
                "this is a conditional network, which answers only for the class and only on the whole of "
                "to_evidence(x); for other queries use to_pgmpy(plain=True)",
                stacklevel=4,
            )
        return super().active_trail_nodes(variables, observed, include_latents)

    def simulate(self, *args: Any, **kwargs: Any) -> Any:
        raise ExportError(
            "this is a conditional network, which says nothing of how the features occur; "
            "model.sample(n) draws rows like the data"
        )
