"""TensorFlow Lite files. `file` reads any of them, and `importer` takes a quantised one to the IR without torch."""
