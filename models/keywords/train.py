"""Train the keyword example and save its weights: python train.py"""

import keywords
import keywords_speech as speech
import numpy as np
import torch
from keywords import CLASSES, HISTORY, HOP
from torch import Tensor

SAYINGS, PHRASES, STEPS, BATCH = 1400, 2000, 4000, 128
CERTAIN, FORGOTTEN = 8, 16  # frames after a word's end: until when its class is required, and until when allowed


def phrase(sayings: list[tuple[np.ndarray, int]], rng: np.random.Generator) -> tuple[Tensor, Tensor]:
    """A few words with pauses: the features, and for each frame the classes that count as right."""
    signal, allowed = np.zeros(200 * HOP), torch.zeros(200, len(CLASSES), dtype=torch.bool)
    allowed[:, 0], at = True, rng.integers(HISTORY * HOP, 2 * HISTORY * HOP)
    while True:
        word, label = sayings[rng.integers(len(sayings))]
        if at + len(word) > len(signal):
            break
        signal[at : at + len(word)] = word * rng.uniform(0.5, 1)
        end = (at + len(word)) // HOP
        allowed[end - 4 : end + FORGOTTEN, label] = True
        allowed[end : end + CERTAIN, 0] = not label
        at += len(word) + rng.integers(3 * HOP, 45 * HOP)
    samples = speech.recorded(signal, rng)
    samples[: HISTORY * HOP] *= rng.random() < 0.5  # as after a reset
    features = keywords.LogMel()(torch.tensor(samples)[None])[0]
    return features, allowed[1:]


def main() -> None:
    rng = np.random.default_rng(0)
    torch.manual_seed(0)
    labels = rng.integers(-len(CLASSES) // 2, len(CLASSES), SAYINGS).clip(0)
    sayings = [
        (speech.say(CLASSES[label] if label else rng.choice(speech.OTHER_WORDS), rng), label) for label in labels
    ]
    features, allowed = map(torch.stack, zip(*(phrase(sayings, rng) for _ in range(PHRASES)), strict=True))
    windows, allowed = features.unfold(2, HISTORY, 1).transpose(1, 2), allowed[:, HISTORY - 1 :]
    network = keywords.network()
    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 6e-3, total_steps=STEPS)
    for step in range(STEPS):
        batch = torch.randint(PHRASES, (BATCH,)), torch.randint(windows.shape[1], (BATCH,))
        loss = -network(windows[batch]).log_softmax(1).masked_fill(~allowed[batch], -1e9).logsumexp(1).mean()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()
        if step % 500 == 0:
            print(f"step {step}: loss {loss.item():.3f}", flush=True)
    np.savez_compressed(keywords.WEIGHTS, **{name: x.half().numpy() for name, x in network.state_dict().items()})


if __name__ == "__main__":
    main()
