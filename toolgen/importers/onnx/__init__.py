"""ONNX files. `file` reads one without torch, and `importer` replays it with the functions in `operators`."""
