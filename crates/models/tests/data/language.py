"""Writes the folder `language`: tiny random models as transformers saves them and as GGUF, and transformers' answers.

Needs torch, transformers, and what to_gguf.py needs.
"""

import json
import subprocess
import sys
from pathlib import Path
from typing import Any

import torch
import transformers
from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
FOLDER = Path(__file__).with_suffix("")
PROMPT = "  It's 12345 cafe\u0301s,\r\nand the THEY'LL  重み 🙂 {{ 1 }} "
TEMPLATE = """{{ bos_token }}
{%- for message in messages %}
    {% if not message.role.startswith(("user", "assistant", "system")) %}{{ raise_exception("role") }}{% endif %}
<|start|>{{ message["role"] }}
{{ message.content.strip() }}<|end|>
{% endfor %}
{% if add_generation_prompt %}<|start|>assistant
{% endif %}"""
WORDS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|DIGITS| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
LLAMA_3 = {
    "rope_type": "llama3",
    "rope_theta": 500.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}


def tiny_tokenizer(family: str) -> Any:
    tokenizer, digits = Tokenizer(models.BPE(ignore_merges=family == "llama")), "{1,3}" * (family == "llama")
    split = pre_tokenizers.Split(Regex(WORDS.replace("DIGITS", r"\p{N}" + digits)), "isolated")
    bytes_ = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.Sequence([split, bytes_]), decoders.ByteLevel()
    if family != "llama":
        tokenizer.normalizer = normalizers.NFC()
    controls, alphabet = ["<|bos|>", "<|start|>", "<|end|>"], pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=300, special_tokens=controls, initial_alphabet=alphabet)
    tokenizer.train_from_iterator([PROMPT, "user assistant"], trainer)
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, bos_token=controls[0], eos_token=controls[2], chat_template=TEMPLATE
    )


def tiny_model(family: str) -> Any:
    particular: dict[str, dict[str, Any]] = {
        "llama": {"rope_parameters": LLAMA_3, "tie_word_embeddings": False},
        "qwen2": {"rope_parameters": {"rope_type": "default", "rope_theta": 1e3}, "tie_word_embeddings": True},
        "qwen3": {"head_dim": 12, "tie_word_embeddings": True},
    }
    sizes = {"hidden_size": 16, "intermediate_size": 24, "num_attention_heads": 2, "num_key_value_heads": 1}
    sizes |= {"num_hidden_layers": 2, "vocab_size": 300, "max_position_embeddings": 512, "eos_token_id": 2}
    config = transformers.AutoConfig.for_model(family, **sizes, **particular[family])
    model = transformers.AutoModelForCausalLM.from_config(config)
    for name, parameter in model.named_parameters():
        parameter.data = (torch.randn_like(parameter) * 0.4 + ("norm" in name)).half().float()
    return model.eval()


def prompt_of(tokenizer: Any, messages: list[dict[str, str]]) -> Any:
    return tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")["input_ids"]


def main() -> None:
    torch.manual_seed(13)
    torch.set_grad_enabled(False)
    smol = transformers.AutoModelForCausalLM.from_pretrained(SMOL, dtype=torch.float32)
    words = transformers.AutoTokenizer.from_pretrained(SMOL)
    answers: dict[str, Any] = {"prompt": PROMPT, "conversation": []}
    for question in ("What is the capital of France?", "And of Italy?"):
        answers["conversation"].append({"role": "user", "content": question})
        tokens = prompt_of(words, answers["conversation"])
        reply = smol.generate(tokens, max_new_tokens=24, do_sample=False)[0, tokens.shape[1] :]
        answers["conversation"].append({"role": "assistant", "content": words.decode(reply, skip_special_tokens=True)})
    for family in ("llama", "qwen2", "qwen3"):
        model, tokenizer = tiny_model(family), tiny_tokenizer(family)
        tokens = prompt_of(tokenizer, [{"role": "user", "content": PROMPT}])
        logits = model(tokens).logits[0, -1, ::10].tolist()
        answers[family] = {"tokens": tokens[0].tolist(), "logits": [round(logit, 5) for logit in logits]}
        tokenizer.save_pretrained(FOLDER / family)
        model.half().save_pretrained(FOLDER / family, max_shard_size="8KB" if family == "qwen2" else "1GB")
        converter = [sys.executable, str(FOLDER.parents[2] / "scripts/to_gguf.py"), str(FOLDER / family)]
        subprocess.run([*converter, f"{FOLDER / family}.gguf", "llama-bpe" if family == "llama" else "qwen2"], check=True)
        (FOLDER / family / "generation_config.json").unlink()
        compact = FOLDER / family / "tokenizer.json"
        compact.write_text(json.dumps(json.loads(compact.read_text())))
    (FOLDER / "answers.json").write_text(json.dumps(answers) + "\n")


if __name__ == "__main__":
    main()
