"""Each module holds the rules that reduce one family of ATen operators to the float graph's layers."""

from toolgen.support.modules import import_all

import_all(__name__)
