"""Pictures of the served model, as SVG."""

from __future__ import annotations

import threading
import time

from streambnc import protocol
from streambnc_connectors.serving.answers import Served

_WORK_PER_DRAWING = 100
_BLANK = '<svg xmlns="http://www.w3.org/2000/svg" width="1" height="1"/>'
# Matplotlib's settings belong to the whole process.
_drawing = threading.Lock()


class Picture:
    """Drawing is slow and holds up requests, so it gets a hundredth of the time at most."""

    def __init__(self, is_overview: bool, is_narrow: bool) -> None:
        self._is_overview, self._is_narrow, self._svg, self._due = is_overview, is_narrow, _BLANK, 0.0
        self._drawn: object = None
        self._since = 0.0

    def svg(self, served: Served, since: float) -> str:
        """`since` changes when another model is served, whose picture is due at once."""
        with _drawing:
            if since != self._since:
                self._since, self._svg, self._drawn, self._due = since, _BLANK, None, 0.0
            is_new = served.summary.features and served.summary is not self._drawn
            if is_new and time.monotonic() >= self._due:
                self._draw(served)
            return self._svg

    def _draw(self, served: Served) -> None:
        from streambnc.report import network, overview

        began = time.thread_time()
        if self._is_overview:
            picture = overview.draw(protocol.overview_of(served.model), narrow=self._is_narrow)
        else:
            picture = network.draw(served.summary, narrow=self._is_narrow)
        self._svg, self._drawn = picture._repr_svg_(), served.summary
        self._due = time.monotonic() + _WORK_PER_DRAWING * (time.thread_time() - began)
