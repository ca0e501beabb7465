"""Decision trees as tables, which a loop walks."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from toolgen.backends.common.c_text import c_type
from toolgen.backends.common.trees import TreeKernel, narrowest
from toolgen.backends.kernel import EmitContext
from toolgen.ir import Array
from toolgen.ir.ops.trees import TreeEnsemble

WALK = """\
int32_t *const words = sums + {scores};
for (int at = 0; at < {used}; at++) {{ /* two keys a feature, with NaN below every limit and above */
    const int32_t key = tree_key(({features})[{read}[at]]);
    words[2 * at] = tree_key_is_nan(key) ? INT32_MIN : key;
    words[2 * at + 1] = tree_key_is_nan(key) ? INT32_MAX : key;
}}
for (int tree = 0; tree < {trees}; tree++) {{
    const int32_t *limit = {limits} + {roots}[tree];
    const {link} *link = {links} + 3 * {roots}[tree]; /* a node's key, and the steps to its children */
    int step;
    while ((step = (int)(words[link[0]] > *limit ? link[2] : link[1]) - {rows}) >= 0) {{ /* or else it is to a leaf */
        limit += step, link += 3 * step;
    }}
    {adding}
}}"""
VOTE = "sums[{leaves}[step + {rows}]]++;"
ROW = """\
for (int at = 0; at < {width}; at++) {{
        sums[{columns}[tree] + at] += (int32_t){leaves}[{width} * (step + {rows}) + at];
    }}"""


class Trees(TreeKernel):
    serves = TreeEnsemble

    @cached_property
    def read(self) -> Array:
        return np.unique(self.op.features)

    @property
    def words(self) -> int:
        return 2 * len(self.read)

    def cycles(self) -> float:
        timing, width = self.target.cpu.timing, 1 if self.form == "vote" else self.op.leaves.shape[1]
        level = 9 + 4 * timing.load + 1.5 * timing.refill + 2 * self.target.weights.wait_states
        adding = len(self.op.roots) * (18 + 9 * width)
        return self.x.shape[0] * (level * self.visits + adding + 14 * self.words + 20 * len(self.op.bases))

    def add_leaves(self, context: EmitContext, features: str) -> str:
        op, count, (rows, width) = self.op, len(self.op.features), self.op.leaves.shape
        steps = np.where(op.children < count, op.children - np.arange(count)[:, None] + rows, op.children - count)
        links = narrowest(np.column_stack([2 * np.searchsorted(self.read, op.features) + op.nan_is_above, steps]))
        tables = {"read": self.read, "roots": op.roots, "links": links}
        tables |= (
            {"leaves": op.leaves.argmax(1)} if self.form == "vote" else {"leaves": op.leaves, "columns": op.columns}
        )
        words: dict[str, object] = {name: context.constant(name, narrowest(x)) for name, x in tables.items()}
        words |= {"used": len(self.read), "trees": len(op.roots), "rows": rows, "width": width, "scores": len(op.bases)}
        words |= {"features": features, "limits": context.constant("limits", op.limits), "link": c_type(links.dtype)}
        return WALK.format(adding=(VOTE if self.form == "vote" else ROW).format(**words), **words)
