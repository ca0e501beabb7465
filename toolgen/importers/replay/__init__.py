"""What the importers of float files share: a file's nodes become torch calls, which an nn.Module replays.

file's nodes -> Recorder (runs each once, folds constants and shapes) -> Calls -> Replay -> the torch importer
"""
