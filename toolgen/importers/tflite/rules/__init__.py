"""One rule for each operator, by family. Each module registers its own."""
