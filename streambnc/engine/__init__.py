"""The one engine behind every classifier. This is all that other packages import of it.

They also read a `State`, which `Engine.read` and `Engine.inspect` hand them, and never change it.
"""

from streambnc._kernels.preparing import prepare_all
from streambnc._kernels.records import BY_JOINT, BY_VOTE, COMBINERS, LABEL_COLUMN, WEIGHT_COLUMN, Block, Rules
from streambnc._kernels.row_loop import EVERY_ROW, NO_ROW, UNLEARNED_ROWS
from streambnc.engine.admission import check_classes
from streambnc.engine.batches import IN_BLOCKS, allow_classes, end_of_block, learn_frame
from streambnc.engine.blocks import frame_cells, score_cells
from streambnc.engine.core import Engine
from streambnc.engine.erasure import KnownRows, erase
from streambnc.engine.merge import merge_into
from streambnc.engine.predicting import predict_frame, score_row
from streambnc.engine.privacy import public_view
from streambnc.engine.reasons import Reason, frame_reasons, row_reasons
from streambnc.engine.row_path import learn_known_row, learn_row, predict_row
from streambnc.engine.saving import from_saved, to_saved, to_saved_apart
from streambnc.engine.settings import Settings
from streambnc.engine.state import Event, State
from streambnc.engine.unlearning import unlearn_frame, without

__all__ = [  # noqa: RUF022
    # The model, and what makes one.
    "Engine", "State", "Event", "Settings", "Rules", "COMBINERS", "BY_JOINT", "BY_VOTE",
    "from_saved", "to_saved", "to_saved_apart", "public_view", "prepare_all",
    # Encode.
    "frame_cells", "Block", "LABEL_COLUMN", "WEIGHT_COLUMN",
    # Count. The last line says which of a frame's rows are predicted as it is learned, and when.
    "learn_known_row", "learn_row", "learn_frame", "unlearn_frame", "merge_into",
    "without", "erase", "KnownRows", "check_classes", "allow_classes",
    "NO_ROW", "EVERY_ROW", "UNLEARNED_ROWS", "IN_BLOCKS", "end_of_block",
    # Score. Only the first two are predictions.
    "predict_row", "predict_frame", "score_row", "score_cells", "row_reasons", "frame_reasons", "Reason",
]  # fmt: skip
