"""Kernels for cores with Helium. Their inner loops are assembly, rendered for each layer's shape."""
