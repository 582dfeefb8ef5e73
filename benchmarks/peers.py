"""Two pipelines that users assemble today, as yardsticks. Neither runs a fusion model.

They use float32 on the CPU, and half precision on a GPU if there is one.

careful: faster-whisper in int8 with speech detection and batches.
plain: openai-whisper and ffmpeg-python, which need the ffmpeg program.
Both then run wav2vec2 once to align and once for features, YuNet and ResNet18 on 5 frames a second, and BERT.

usage: python benchmarks/peers.py careful|plain WHISPER YUNET VIDEO...
"""

import json
import re
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import cv2
import numpy as np
import torch
import torchaudio
import torchvision
import transformers

RATE, FACE_RATE, DETECTION_WIDTH, CROP = 16000, 5, 320, 112
WAV2VEC2, BERT = "facebook/wav2vec2-base-960h", "google-bert/bert-base-uncased"
DEVICE, DTYPE = ("cuda", torch.float16) if torch.cuda.is_available() else ("cpu", torch.float32)
Transcriber = Callable[[str], tuple[np.ndarray, list[tuple[float, float, str]]]]
OPENAI_NAMES = {
    r"^model\.": "",
    r"layers": "blocks",
    r"self_attn_layer_norm": "attn_ln",
    r"encoder_attn_layer_norm": "cross_attn_ln",
    r"final_layer_norm": "mlp_ln",
    r"self_attn": "attn",
    r"encoder_attn": "cross_attn",
    r"q_proj": "query",
    r"k_proj": "key",
    r"v_proj": "value",
    r"out_proj": "out",
    r"fc1": "mlp.0",
    r"fc2": "mlp.2",
    r"encoder\.layer_norm": "encoder.ln_post",
    r"decoder\.layer_norm": "decoder.ln",
    r"embed_positions\.weight": "positional_embedding",
    r"embed_tokens": "token_embedding",
}


def careful(folder: str) -> Transcriber:
    import faster_whisper

    precision = "int8" if DEVICE == "cpu" else "float16"
    model = faster_whisper.WhisperModel(folder, DEVICE, compute_type=precision, cpu_threads=torch.get_num_threads())
    batched = faster_whisper.BatchedInferencePipeline(model)

    def transcribe(video: str) -> tuple[np.ndarray, list[tuple[float, float, str]]]:
        sound = faster_whisper.decode_audio(video)
        found, _ = batched.transcribe(sound, beam_size=1, batch_size=8, without_timestamps=False)
        return sound, [(piece.start, piece.end, piece.text) for piece in found]

    return transcribe


def plain(folder: str) -> Transcriber:
    import ffmpeg
    import whisper
    from safetensors.torch import load_file

    config, weights = json.loads(Path(folder, "config.json").read_text()), {}
    for name, value in load_file(Path(folder, "model.safetensors")).items():
        for old, new in OPENAI_NAMES.items():
            name = re.sub(old, new, name)
        weights[name] = value
    shape = config["d_model"], config["encoder_attention_heads"], config["encoder_layers"]
    model = whisper.Whisper(
        whisper.ModelDimensions(config["num_mel_bins"], 1500, *shape, config["vocab_size"], 448, *shape)
    )
    model.load_state_dict(weights)

    def transcribe(video: str) -> tuple[np.ndarray, list[tuple[float, float, str]]]:
        raw, _ = ffmpeg.input(video).output("-", format="f32le", ac=1, ar=RATE).run(capture_stdout=True, quiet=True)
        sound = np.frombuffer(raw, np.float32).copy()
        found = model.eval().to(DEVICE).transcribe(sound, fp16=DEVICE != "cpu")["segments"]
        return sound, [(piece["start"], piece["end"], piece["text"]) for piece in found]

    return transcribe


def face_crops(video: str, detector: cv2.FaceDetectorYN) -> Iterator[np.ndarray]:
    capture = cv2.VideoCapture(video)
    every = max(1, round(capture.get(cv2.CAP_PROP_FPS) / FACE_RATE))
    for number, _ in enumerate(iter(capture.grab, False)):
        if number % every:
            continue
        image = capture.retrieve()[1]
        shrink = max(1, image.shape[1] / DETECTION_WIDTH)
        size = round(image.shape[1] / shrink), round(image.shape[0] / shrink)
        detector.setInputSize(size)
        if (faces := detector.detect(cv2.resize(image, size))[1]) is not None:
            left, top, width, height = (faces[0, :4] * shrink).clip(0).astype(int)
            yield cv2.resize(image[top : top + height + 1, left : left + width + 1], (CROP, CROP))


@torch.inference_mode()
def main(kind: str, whisper: str, yunet: str, *videos: str) -> None:
    transcribe = {"careful": careful, "plain": plain}[kind](whisper)
    speech, alphabet = (
        transformers.AutoModelForCTC.from_pretrained(WAV2VEC2),
        transformers.AutoTokenizer.from_pretrained(WAV2VEC2),
    )
    bert, pieces = transformers.AutoModel.from_pretrained(BERT), transformers.AutoTokenizer.from_pretrained(BERT)
    resnet, detector = torchvision.models.resnet18().eval(), cv2.FaceDetectorYN.create(yunet, "", (1, 1), 0.6)
    for network in (speech, bert, resnet):
        network.to(DEVICE, DTYPE)
    for video in videos:
        sound, sentences = transcribe(video)
        crops = list(face_crops(video, detector))
        for first in range(0, len(crops), 32):
            resnet(torch.tensor(np.array(crops[first : first + 32])).movedim(3, 1).to(DEVICE, DTYPE) / 255)
        for start, end, text in sentences:
            if len(piece := sound[round(start * RATE) : round(end * RATE)]) >= 400:
                wave = torch.tensor(piece)[None].to(DEVICE, DTYPE)
                chances, letters = speech(wave).logits.log_softmax(dim=2), alphabet(text.upper().strip()).input_ids
                if 0 < 2 * len(letters) <= chances.shape[1]:
                    torchaudio.functional.forced_align(chances, torch.tensor([letters], device=DEVICE))
                speech.base_model(wave)
                bert(**pieces(text, truncation=True, return_tensors="pt").to(DEVICE))


if __name__ == "__main__":
    main(*sys.argv[1:])
