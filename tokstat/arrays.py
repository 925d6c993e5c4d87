"""The type of the integer arrays that the stages pass to each other."""

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]
