"""Times GPT-2 on cltensor and on transformers, on the same tokens, and prints both.

Needs torch and transformers, and cargo unless the built benchmark lies beside this file.
cltensor runs on its best device; PyTorch on CUDA if it has it.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import torch
from transformers import GPT2Config, GPT2LMHeadModel

DTYPES = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}
# cltensor's speed should be these multiples of eager transformers', by PyTorch's device and the kind of work.
TARGETS = {("cpu", "decoding"): 0.8, ("cpu", "prefill"): 0.8, ("cuda", "decoding"): 2.0}
# A model needs a tokenizer to open, but the benchmark reads no text.
EMPTY_TOKENIZER = {"model": {"type": "BPE", "vocab": {}, "merges": []}}


@dataclass
class Measurement:
    """What the Rust benchmark did and found. `seconds` leaves out the first `untimed` tokens."""

    prompt: list[int]
    tokens: list[int]
    untimed: int
    runs: int
    seconds: float


def run_cltensor(model: str, dtype: str) -> tuple[str, Measurement, Measurement]:
    manifest = Path(__file__).resolve().parent.with_name("Cargo.toml")
    cargo = ["cargo", "run", "--quiet", "--release", f"--manifest-path={manifest}"]
    cargo += ["--features=language", "--example=benchmark"]
    built = Path(__file__).resolve().with_name("benchmark")
    program = [str(built)] if built.exists() else [*cargo, "--"]
    report = json.loads(subprocess.check_output([*program, "--json", "--model", model, "--dtype", dtype]))
    return report["device"], Measurement(**report["decoding"]), Measurement(**report["prefill"])


def greedy(model: GPT2LMHeadModel, prompt: list[int], count: int) -> tuple[list[int], list[float]]:
    """A bare loop, which is faster than `generate`, with logits for the last position alone."""
    tokens: list[int] = []
    times: list[float] = []
    cache = None
    with torch.inference_mode():
        for _ in range(count):
            start = time.perf_counter()
            unseen = torch.tensor([tokens[-1:] or prompt], device=model.device)
            output = model(unseen, past_key_values=cache, use_cache=True, logits_to_keep=1)
            cache = output.past_key_values
            tokens.append(int(output.logits.argmax()))
            times.append(time.perf_counter() - start)
    return tokens, times


def repeat(model: GPT2LMHeadModel, work: Measurement) -> tuple[list[int], float]:
    """The tokens and the median time of transformers for the same work."""
    count = len(work.tokens)
    tokens, _ = greedy(model, work.prompt, count)
    runs = [sum(greedy(model, work.prompt, count)[1][work.untimed :]) for _ in range(work.runs)]
    return tokens, statistics.median(runs)


def compare(name: str, dtype: str, rounds: int) -> bool:
    """Prints the table, and tells whether both sides chose the same tokens."""
    torch_device = "cuda" if torch.cuda.is_available() else "cpu"
    model = GPT2LMHeadModel.from_pretrained(name, dtype=DTYPES[dtype]).to(torch_device)
    # For each kind of work: both speeds and their ratio, in each round.
    figures: dict[str, list[tuple[float, float, float]]] = {}
    agreed = True
    for _ in range(rounds):
        device, decoding, prefill = run_cltensor(name, dtype)
        for title, work, count in [
            ("decoding", decoding, len(decoding.tokens) - decoding.untimed),
            ("prefill", prefill, len(prefill.prompt)),
        ]:
            tokens, seconds = repeat(model, work)
            agreed &= tokens == work.tokens
            speeds = (count / work.seconds, count / seconds, seconds / work.seconds)
            figures.setdefault(f"{title}, {count} tokens", []).append(speeds)
    print(f"{name} in {dtype}, medians of {rounds} rounds of {decoding.runs} warm runs")
    print(f"cltensor on {device}")
    print(f"transformers on PyTorch {torch.__version__}, {torch_device}, {torch.get_num_threads()} threads\n")
    print(f"{'tokens per second':24}{'cltensor':>10}{'transformers':>14}{'ratio':>7}{'target':>8}")
    for title, rows in figures.items():
        ours, theirs, ratio = map(statistics.median, zip(*rows, strict=True))
        target = TARGETS.get((torch_device, title.split(",")[0]), "")
        print(f"{title:24}{ours:10.1f}{theirs:14.1f}{ratio:7.2f}{target:>8}")
    print(f"\nThe two chose {'the same' if agreed else 'different'} tokens.")
    return agreed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a Hugging Face id or a folder")
    parser.add_argument("--dtype", choices=DTYPES, default="f32")
    parser.add_argument("--random", action="store_true", help="use random weights of distilgpt2's size: no download")
    parser.add_argument("--small", action="store_true", help="with --random, a tiny model, to try the script")
    parser.add_argument("--rounds", type=int, default=1, help="how many turns each side takes")
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error(f"--rounds must be 1 or more, not {options.rounds}")
    if options.small and not options.random:
        parser.error("--small goes with --random")
    with tempfile.TemporaryDirectory() as folder:
        if options.random:
            torch.manual_seed(0)
            config = GPT2Config(n_layer=2, n_head=2, n_embd=128) if options.small else GPT2Config(n_layer=6)
            GPT2LMHeadModel(config).save_pretrained(folder)
            Path(folder, "tokenizer.json").write_text(json.dumps(EMPTY_TOKENIZER))
        agreed = compare(folder if options.random else options.model, options.dtype, options.rounds)
    # In 16 bits, rounding decides between close tokens.
    if options.dtype == "f32" and not agreed:
        sys.exit(1)


if __name__ == "__main__":
    main()
