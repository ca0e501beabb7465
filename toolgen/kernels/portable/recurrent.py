"""LSTM and GRU, as a loop over time."""

from __future__ import annotations

from toolgen.ir import Array, ops
from toolgen.ir.footprint import Footprint
from toolgen.ir.ops.recurrent import SIGMOID
from toolgen.ir.tensor import INT8
from toolgen.kernels.c_text import define
from toolgen.kernels.kernel import Kernel, Site
from toolgen.kernels.portable.sources import C


class Recurrent(Kernel[ops.Recurrent]):
    serves = ops.Recurrent
    family = "portable"

    @property
    def name(self) -> str:  # type: ignore[override]
        return f"{self.family}_{self.op.cell}_s16"

    def footprint(self) -> Footprint:
        return Footprint(scratch=2 * 4 * len(self.op.from_input.weights))

    def products(self, site: Site, weights: Array, bits: int) -> tuple[str, Array]:
        """The function that multiplies the weights by a vector of so many bits, and the weights as it wants them."""
        site.include(C / "products.h")
        return f"products_s{bits}", weights

    def emit(self, site: Site) -> str:
        op, (steps, batch, depth) = self.op, self.x.shape
        site.include(C / "recurrent.h")
        input_products, input_weights = self.products(site, op.from_input.weights, 8)
        hidden_products, hidden_weights = self.products(site, op.from_hidden.weights, 16)

        def projection(label: str, side: ops.Projection, weights: Array) -> dict[str, str]:
            arrays = {"weights": weights, "multipliers": side.multipliers, "bias": side.bias}
            arrays["shifts"] = side.shifts.astype(INT8)
            return {field: site.constant(f"{label}_{field}", data) for field, data in arrays.items()}

        structure = define(
            "struct recurrent", "layer", from_input=projection("input", op.from_input, input_weights),
            from_hidden=projection("hidden", op.from_hidden, hidden_weights), sigmoid=site.constant("sigmoid", SIGMOID),
            input_products=input_products, hidden_products=hidden_products, steps=steps, batch=batch, depth=depth,
            width=self.y.shape[2], reverse=op.reverse, hidden_bits=op.hidden_bits, cell_bits=op.cell_bits,
            multiplier=op.requant.factor[0], shift=op.requant.factor[1], zero_point=op.requant.zero_point,
            low=op.requant.low, high=op.requant.high,
        )  # fmt: skip
        state = enumerate(self.node.inputs[1:], start=1)
        copies = "".join(f"memcpy(output{index}, input{index}, {part.nbytes});\n" for index, part in state)
        cell = "output2" if op.cell == "lstm" else "NULL"
        return f"{structure}{copies}recurrent_s16(&layer, input0, output, output1, {cell}, scratch);"
