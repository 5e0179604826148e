#!/usr/bin/env python3
"""to_gguf.py FOLDER FILE PRE_TOKENIZER: writes a Llama or Qwen model, as transformers saves it, as an f16 GGUF file.

PRE_TOKENIZER is llama.cpp's name for the model's, such as smollm, llama-bpe or qwen2. Needs gguf, safetensors and ml_dtypes.
"""

import json
import sys
from pathlib import Path
from typing import Any

import gguf
import ml_dtypes  # noqa: F401  (it gives NumPy bf16)
import numpy
from safetensors.numpy import load_file


def read(path: Path) -> Any:
    return json.loads(path.read_bytes())


def add_sizes(out: Any, config: Any) -> None:
    rope = config.get("rope_parameters") or {"rope_theta": config["rope_theta"], **(config.get("rope_scaling") or {})}
    width = config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"]
    out.add_block_count(config["num_hidden_layers"])
    out.add_context_length(config["max_position_embeddings"])
    out.add_embedding_length(config["hidden_size"])
    out.add_feed_forward_length(config["intermediate_size"])
    out.add_head_count(config["num_attention_heads"])
    out.add_head_count_kv(config["num_key_value_heads"])
    out.add_rope_freq_base(rope["rope_theta"])
    out.add_layer_norm_rms_eps(config["rms_norm_eps"])
    if config["model_type"] == "qwen3":
        out.add_key_length(width)
    if rope.get("rope_type") == "llama3":
        frequencies = rope["rope_theta"] ** -(numpy.arange(0, width, 2) / width)
        turns = rope["original_max_position_embeddings"] * frequencies / (2 * numpy.pi)
        kept = numpy.interp(turns, [rope["low_freq_factor"], rope["high_freq_factor"]], [0, 1])
        out.add_tensor("rope_freqs.weight", (1 / (kept + (1 - kept) / rope["factor"])).astype(numpy.float32))


def add_tokenizer(out: Any, folder: Path, pre_tokenizer: str) -> None:
    described, options = read(folder / "tokenizer.json"), read(folder / "tokenizer_config.json")
    added = described["added_tokens"]
    numbers = described["model"]["vocab"] | {token["content"]: token["id"] for token in added}
    tokens, controls = sorted(numbers, key=numbers.get), {token["content"] for token in added if token["special"]}
    out.add_tokenizer_model("gpt2")
    out.add_tokenizer_pre(pre_tokenizer)
    out.add_token_list(tokens)
    out.add_token_types([gguf.TokenType.CONTROL if token in controls else gguf.TokenType.NORMAL for token in tokens])
    out.add_token_merges([pair if isinstance(pair, str) else " ".join(pair) for pair in described["model"]["merges"]])
    if options.get("bos_token"):
        out.add_bos_token_id(numbers[options["bos_token"]])
    out.add_eos_token_id(numbers[options["eos_token"]])
    out.add_add_bos_token(pre_tokenizer == "llama-bpe")
    out.add_chat_template(options.get("chat_template") or (folder / "chat_template.jinja").read_text("utf-8"))


def convert(folder: Path, path: Path, pre_tokenizer: str) -> None:
    config = read(folder / "config.json")
    family = config["model_type"]
    out = gguf.GGUFWriter(path, family)
    add_sizes(out, config)
    add_tokenizer(out, folder, pre_tokenizer)
    architecture = next(key for key, name in gguf.MODEL_ARCH_NAMES.items() if name == family)
    names = gguf.get_tensor_name_map(architecture, config["num_hidden_layers"])
    # In a GGUF file, Llama's rotary pairs are neighbours.
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    for shard in sorted(folder.glob("*.safetensors")):
        for name, weight in sorted(load_file(shard).items()):
            if family == "llama" and (count := heads.get(name.split(".")[-2])):
                weight = weight.reshape(count, 2, -1, *weight.shape[1:]).swapaxes(1, 2).reshape(weight.shape)
            stored = weight.astype(numpy.float16 if weight.ndim == 2 else numpy.float32)
            out.add_tensor(names.get_name(name, try_suffixes=[".weight", ".bias"]), stored)
    out.write_header_to_file()
    out.write_kv_data_to_file()
    out.write_tensors_to_file()


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    convert(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3])
