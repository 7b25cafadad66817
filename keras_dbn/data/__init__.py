"""Data as users hold it, turned into checked rows."""

from keras_dbn.data.adapter import Adapter
from keras_dbn.data.batch import Batch
from keras_dbn.data.checks import check_width
from keras_dbn.data.columns import KINDS, MOST_DECIMALS, Column, Kind, known_cells, plain_label
from keras_dbn.data.outliers import Fence
from keras_dbn.data.rows import RESIDENT_BYTES, Chunk, Rows, join, rechunk, selections, shuffle_buffer, shuffled
from keras_dbn.data.schema import Schema, as_pandas, check_kinds, is_frame
from keras_dbn.data.sizes import chunk_size, pad, padded_count, power_above
from keras_dbn.data.sources import Reader, with_gaps
from keras_dbn.data.stats import DataStats, principal_axes, stats_of
