"""Decision trees, which need only Thumb-2."""

from toolgen.backends.common.trees import BranchingTrees
from toolgen.ir.ops.trees import TreeEnsemble


class Trees(BranchingTrees):
    serves = TreeEnsemble
