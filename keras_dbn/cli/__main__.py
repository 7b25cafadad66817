"""`python -m keras_dbn.cli`."""

import sys

from keras_dbn.cli import main

sys.exit(main())
