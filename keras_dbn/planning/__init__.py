"""The choices in a `fit`'s plan. Start at `plan.make_plan`."""

from keras_dbn.planning.columns import describe_column, find_schema
from keras_dbn.planning.inputs import Family, ModelSettings, Place
from keras_dbn.planning.plan import Recipe, make_plan
from keras_dbn.planning.record import Plan
from keras_dbn.planning.training import MOST_HELD_OUT, default_optimizer
from keras_dbn.planning.units import for_width
