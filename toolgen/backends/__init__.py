"""Three kernel sets that give the same bytes. `sets.choose` picks a kernel for a node."""
