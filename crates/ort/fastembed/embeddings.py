#!/usr/bin/env python3
"""Writes embeddings.json beside this file: every 16th element of ONNX Runtime's embedding of each text.

Needs onnxruntime, tokenizers 0.23 and huggingface_hub.
"""

import json
from pathlib import Path

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

MODEL = "Xenova/all-MiniLM-L6-v2"
TEXTS = [
    "Hello, world!",
    "A tensor library on OpenCL runs the same model on graphics cards from any vendor.",
    "Ein naïver Bär zählt 3 Äpfel.",
]


def embedding(session: onnxruntime.InferenceSession, tokenizer: Tokenizer, text: str) -> np.ndarray:
    padded = tokenizer.encode(text)
    ids = np.array([padded.ids[: sum(padded.attention_mask)]], np.int64)
    inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
    (states,) = session.run(["last_hidden_state"], inputs)
    mean = states[0].astype(np.float64).mean(0)
    return mean / np.linalg.norm(mean)


if __name__ == "__main__":
    session = onnxruntime.InferenceSession(hf_hub_download(MODEL, "onnx/model.onnx"))
    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    rows = [json.dumps([text, embedding(session, tokenizer, text)[::16].round(7).tolist()]) for text in TEXTS]
    Path(__file__).with_name("embeddings.json").write_text("[\n" + ",\n".join(rows) + "\n]\n")
