"""Back ends offer kernels for a node, each with a cost. All give the same bytes. `table` is the one list of them."""
