"""Make examples/clip.mp4 and examples/interviews from synthetic voices and a public-domain portrait.

usage: python -m scripts.make_example
"""

from pathlib import Path

import cv2
import numpy as np

from scripts.synthetic import call, silence, speak, talking, write

SENTENCES = (
    "This film is wonderful, and the music is beautiful.",
    "The ending was terrible, boring and far too long.",
    "The next showing starts at seven.",
    "It is a brilliant way to spend an evening!",
)
INTERVIEWS = {
    "first": (
        "Tell me about your first week with the new bicycle.",
        "I love it. The ride is smooth, and the lights are excellent.",
        "And the delivery?",
        "It came on a Tuesday. The driver was very friendly.",
    ),
    "second": (
        "Tell me about your first week with the new bicycle.",
        "It was awful. The chain broke on the second day.",
        "Did you call the shop?",
        "I called them twice. They were rude, and nobody helped me.",
    ),
}
FPS = 25


def captioned(frame: np.ndarray) -> np.ndarray:
    frame = cv2.resize(frame, (640, 480), interpolation=cv2.INTER_CUBIC)
    frame[:34] = 0
    cv2.putText(
        frame, "SYNTHETIC: computer voice, animated photograph", (12, 23), cv2.FONT_HERSHEY_SIMPLEX, 0.6, (255,) * 3
    )
    return frame


if __name__ == "__main__":
    sound = np.concatenate([part for sentence in SENTENCES for part in (silence(0.5), speak(sentence))])
    write(
        Path("examples/clip.mp4"),
        map(captioned, talking(sound, FPS)),
        sound,
        fps=FPS,
        options={"movflags": "faststart"},
    )
    for name, lines in INTERVIEWS.items():
        write(Path(f"examples/interviews/{name}.m4a"), None, call(lines), layout="stereo")
