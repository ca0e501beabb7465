"""From a PyTorch module or a .pt2 archive to the float graph."""
