"""From compiled sources to a firmware image: flags, placement in memory, linking."""
