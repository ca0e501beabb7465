"""How a model in a format that no importer reads becomes a model source."""

from pathlib import Path

_KERAS = (
    "Load it in Keras and convert it: `tf.lite.TFLiteConverter.from_keras_model(model).convert()` "
    "gives the bytes of a .tflite."
)
_SAVED_MODEL = "Convert it: `tf.lite.TFLiteConverter.from_saved_model(folder).convert()` gives the bytes of a .tflite."
_CHECKPOINT = (
    "A checkpoint holds weights, and needs the model's code. Write a .py whose `model()` builds the network, "
    "loads this file and returns it, as docs/models.md shows. Or save a .pt2 with `torch.export.save`."
)
_ADVICE = {
    **dict.fromkeys((".keras", ".h5", ".hdf5"), _KERAS),
    ".pb": _SAVED_MODEL,
    **dict.fromkeys((".pt", ".pth", ".ckpt", ".safetensors"), _CHECKPOINT),
}


def advice(path: Path) -> str:
    """Text to follow a refusal's last word. It is empty for a suffix that says nothing."""
    text = _ADVICE.get(path.suffix.lower())
    return f". {text}" if text else ""
