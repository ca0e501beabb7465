"""Float32 arithmetic with one defined result, which NumPy, C and Helium all give bit for bit.

It is IEEE 754 with rounding to nearest, in the mode that Helium always has: a denormal operand or result is a zero of
the same sign, and every NaN that arithmetic makes is 0x7FC00000. `arithmetic` has the single operations, `sums` the
order of long sums, and `functions` exp, log and the rest, each as a `formula` that every back end translates.
"""
