"""Each subpackage reads one model format, and gives a float graph or the IR."""
