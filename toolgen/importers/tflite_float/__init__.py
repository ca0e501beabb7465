"""Float and hybrid .tflite files. `importer` replays one with the functions in `operators`."""
