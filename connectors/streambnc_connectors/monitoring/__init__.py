"""Figures that tell whether a model in use is still good, with labels and without."""

from streambnc_connectors.monitoring.monitor import Monitor as Monitor
from streambnc_connectors.monitoring.monitor import Watched as Watched
from streambnc_connectors.monitoring.monitor import snapshot as snapshot
