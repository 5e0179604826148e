"""Writes the folder `families`: a tiny random model for each optional part of each family, and two sets of answers.

Each model is saved by transformers, whose logits are recorded. Most are also converted by llama.cpp's converter, and
then llama.cpp's logits are recorded.

    python families.py LLAMA_CPP BUILD

LLAMA_CPP is llama.cpp's source, and BUILD the folder with its libllama.so. Needs torch, transformers, sentencepiece and
a C++ compiler.
"""

import io
import json
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import sentencepiece
import torch
import transformers
from language import PROMPT, tiny_tokenizer

FOLDER = Path(__file__).with_suffix("")
VOCAB_SIZE = 320
# Far past each window, and past the original context of each stretched RoPE.
TOKENS = [(index * index * 7 + index * 31 + 5) % 290 for index in range(40)]
POSITIONS = [0, 7, 23, 24, 25, 39]
LOGIT_STEP = 16
TEMPLATE = "{{ bos_token }}{% for m in messages %}[INST] {{ m.content }} [/INST]{{ eos_token }}{% endfor %}Sure"

# Prints the logits after each token. It first dequantises the weights, since llama.cpp would round their inputs to 8 bits.
LOGITS_PROGRAM = r"""
#include <cstdio>
#include <cstdlib>
#include <string>
#include "llama.h"
int main(int count, char** arguments) {
    const std::string floats = std::string(arguments[0]) + ".gguf";
    llama_model_quantize_params to_floats = llama_model_quantize_default_params();
    to_floats.ftype = LLAMA_FTYPE_ALL_F32;
    to_floats.allow_requantize = true;
    if (llama_model_quantize(arguments[1], floats.c_str(), &to_floats)) return 1;
    llama_model* model = llama_model_load_from_file(floats.c_str(), llama_model_default_params());
    llama_context_params params = llama_context_default_params();
    params.type_k = params.type_v = GGML_TYPE_F32;
    params.flash_attn_type = LLAMA_FLASH_ATTN_TYPE_DISABLED;
    params.n_threads = params.n_threads_batch = 1;
    llama_context* context = llama_init_from_model(model, params);
    for (int i = 2; i < count; i++) {
        llama_token token = atoi(arguments[i]);
        if (llama_decode(context, llama_batch_get_one(&token, 1))) return 1;
        const float* logits = llama_get_logits_ith(context, -1);
        for (int j = 0; j < llama_vocab_n_tokens(llama_model_get_vocab(model)); j++) printf("%.7g ", logits[j]);
        printf("\n");
    }
}
"""
# The converter knows a pre-tokenizer by a hash of its tokens, which a tiny vocabulary cannot match.
CONVERTER = """
import runpy, sys
folder, pre_tokenizer, *arguments = sys.argv[1:]
sys.path[:0] = [folder, folder + "/gguf-py"]
import conversion.base
conversion.base.TextModel.get_vocab_base_pre = lambda self, tokenizer: pre_tokenizer
sys.argv = ["convert", *arguments]
runpy.run_path(folder + "/convert_hf_to_gguf.py", run_name="__main__")
"""


@dataclass
class Model:
    model_type: str
    settings: dict[str, Any]
    # "sentencepiece" keeps only tokenizer.model, "gemma4" only tokenizer.json, and "both" both. Any other is the name
    # of a byte-level pre-tokenizer.
    tokenizer: str
    # The type that wraps it, and the settings of that type's vision part.
    multimodal: tuple[str, dict[str, Any]] | None = None
    # The converter's options for each GGUF file, by the end of its name.
    conversions: dict[str, list[str]] = field(default_factory=lambda: {"": []})


def yarn(**more: Any) -> dict[str, Any]:
    return {"rope_type": "yarn", "rope_theta": 100.0, "factor": 4.0, "original_max_position_embeddings": 16} | more


def pattern(kind: str, flags: str) -> dict[str, Any]:
    types = [kind if flag == "x" else "full_attention" for flag in flags]
    return {"num_hidden_layers": len(flags), "layer_types": types}


SIZES = {
    "vocab_size": VOCAB_SIZE,
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "max_position_embeddings": 4096,
    "pad_token_id": 0,
}
EXPERTS = {"num_experts": 6, "num_experts_per_tok": 2, "moe_intermediate_size": 8}
QWEN3_5 = pattern("linear_attention", "xx.") | {
    "head_dim": 16,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 8,
    "linear_value_head_dim": 8,
    "rope_parameters": {
        "rope_type": "default",
        "rope_theta": 100.0,
        "partial_rotary_factor": 0.5,
        "mrope_section": [2, 1, 1],
        "mrope_interleaved": True,
    },
}
GEMMA = {"sliding_window": 8, "head_dim": 8, "final_logit_softcapping": 3.0}
GEMMA4 = GEMMA | {"global_head_dim": 16, "vocab_size_per_layer_input": VOCAB_SIZE}
VISION = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
PATCHES = VISION | {"image_size": 4, "patch_size": 2}
QWEN_VISION = {"depth": 1, "hidden_size": 8, "intermediate_size": 8, "num_heads": 1, "out_hidden_size": 16}
FUSED = ["--fuse-qkv", "--fuse-gate-up-exps"]

MODELS = {
    "llama2": Model("llama", {"rope_parameters": yarn(), "attention_bias": True, "mlp_bias": True}, "sentencepiece"),
    "mistral": Model("mistral", {"sliding_window": 8}, "both"),
    "ministral3": Model(
        "ministral3",
        {"head_dim": 8, "rope_parameters": yarn(mscale=1.0, mscale_all_dim=1.0, llama_4_scaling_beta=0.5)},
        "tekken",
        multimodal=("mistral3", PATCHES | {"model_type": "pixtral"}),
    ),
    "qwen2": Model(
        "qwen2",
        {
            "use_sliding_window": True,
            "sliding_window": 8,
            "max_window_layers": 1,
            "rope_parameters": yarn(beta_fast=1.5, beta_slow=0.25, truncate=False, attention_factor=1.25),
        },
        "qwen2",
        conversions={},
    ),
    "qwen3_moe": Model("qwen3_moe", EXPERTS | {"head_dim": 8, "norm_topk_prob": True}, "qwen2"),
    "qwen3_moe_mixed": Model(
        "qwen3_moe",
        EXPERTS
        | {"num_hidden_layers": 4, "decoder_sparse_step": 2, "mlp_only_layers": [3], "attention_bias": True}
        | {"use_sliding_window": True, "sliding_window": 8},
        "qwen2",
        conversions={},
    ),
    "qwen3_5": Model(
        "qwen3_5_text",
        QWEN3_5 | {"tie_word_embeddings": True},
        "qwen35",
        multimodal=("qwen3_5", QWEN_VISION | {"patch_size": 2, "num_position_embeddings": 4}),
        conversions={"": ["--no-mtp"]},
    ),
    "qwen3_5_moe": Model(
        "qwen3_5_moe_text",
        QWEN3_5
        | pattern("linear_attention", "x.")
        | {"hidden_size": 32, "num_experts": 3, "num_experts_per_tok": 2}
        | {"moe_intermediate_size": 32, "shared_expert_intermediate_size": 32, "tie_word_embeddings": True},
        "qwen35",
        conversions={"": ["--no-mtp"], "-Q8_0": ["--no-mtp", "--outtype=q8_0", *FUSED]},
    ),
    "gemma3": Model(
        "gemma3_text",
        GEMMA
        | pattern("sliding_attention", "xxxxx.")
        | {"query_pre_attn_scalar": 8, "rope_scaling": {"rope_type": "linear", "factor": 4.0}},
        "both",
        multimodal=("gemma3", PATCHES),
    ),
    "gemma3_text": Model(
        "gemma3_text",
        GEMMA
        | pattern("sliding_attention", ".x")
        | {"query_pre_attn_scalar": 20, "attn_logit_softcapping": 2.0, "attention_bias": True},
        "both",
        conversions={},
    ),
    "gemma4": Model(
        "gemma4_text",
        GEMMA4
        | pattern("sliding_attention", "xx.x.")
        | {"hidden_size_per_layer_input": 4, "num_kv_shared_layers": 2, "use_double_wide_mlp": True},
        "gemma4",
        multimodal=("gemma4", VISION | {"num_key_value_heads": 1, "head_dim": 8, "patch_size": 2, "position_embedding_size": 4}),
    ),
    "gemma4_moe": Model(
        "gemma4_text",
        GEMMA4
        | pattern("sliding_attention", "x.")
        | {"hidden_size_per_layer_input": 0, "num_key_value_heads": 2, "num_global_key_value_heads": 1}
        | {"attention_k_eq_v": True, "enable_moe_block": True, "num_experts": 6, "top_k_experts": 2}
        | {"moe_intermediate_size": 8},
        "gemma4",
    ),
    "gemma4_unified": Model(
        "gemma4_unified_text", GEMMA | pattern("sliding_attention", "x.") | {"global_head_dim": 16}, "gemma4", conversions={}
    ),
}


def random_model(model: Model) -> Any:
    config = transformers.AutoConfig.for_model(model.model_type, **json.loads(json.dumps(SIZES | model.settings)))
    if model.multimodal:
        wrapper, vision = model.multimodal
        tie = config.tie_word_embeddings
        config = transformers.AutoConfig.for_model(
            wrapper, text_config=config.to_dict(), vision_config=vision, tie_word_embeddings=tie
        )
        config.mm_tokens_per_image = 1
    auto = transformers.AutoModelForImageTextToText if model.multimodal else transformers.AutoModelForCausalLM
    network = auto.from_config(config, attn_implementation="eager")
    is_zero_centered = model.model_type.startswith(("gemma3", "qwen3_5"))
    for name, tensor in network.state_dict().items():
        is_factor = "norm" in name and (not is_zero_centered or "linear_attn" in name)
        centre = is_factor or name.endswith(("scale", "scalar"))
        tensor.copy_((torch.randn_like(tensor) * 0.3 + centre).bfloat16())
    return network.eval()


def save_tokenizer(kind: str, folder: Path, family: str) -> Any:
    if kind not in ("sentencepiece", "both", "gemma4"):
        tokenizer = tiny_tokenizer("llama" if kind == "tekken" else "qwen")
        tokenizer.save_pretrained(folder)
        return tokenizer
    proto = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(["It's the cafes and  the THEY'LL 12345 user assistant [INST] Sure [/INST]"] * 3),
        model_writer=proto,
        model_type="bpe",
        vocab_size=VOCAB_SIZE,
        byte_fallback=True,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        add_dummy_prefix=not family.startswith("gemma"),
        minloglevel=2,
    )
    (folder / "tokenizer.model").write_bytes(proto.getvalue())
    special = {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>", "chat_template": TEMPLATE}
    if family.startswith("gemma"):
        tokenizer = transformers.GemmaTokenizer.from_pretrained(folder, pad_token=None, mask_token=None, **special)
    else:
        tokenizer = transformers.LlamaTokenizer.from_pretrained(folder, **special)
    # It would be saved as an absolute path.
    tokenizer.init_kwargs.pop("vocab_file", None)
    tokenizer.save_pretrained(folder)
    if kind != "both":
        (folder / ("tokenizer.model" if kind == "gemma4" else "tokenizer.json")).unlink()
    return tokenizer


def sampled(logits: list[list[float]]) -> list[list[float]]:
    return [[round(logit, 5) for logit in logits[position][:300:LOGIT_STEP]] for position in POSITIONS]


def main() -> None:
    source, build = (str(Path(argument).resolve()) for argument in sys.argv[1:])
    scratch = tempfile.TemporaryDirectory()
    program = f"{scratch.name}/logits"
    includes = [f"-I{source}/include", f"-I{source}/ggml/include"]
    libraries = [f"-L{build}", f"-Wl,-rpath,{build}", "-lllama"]
    subprocess.run(["c++", "-w", "-xc++", "-", *includes, *libraries, "-o", program], input=LOGITS_PROGRAM.encode(), check=True)

    torch.manual_seed(22)
    torch.set_grad_enabled(False)
    shutil.rmtree(FOLDER, ignore_errors=True)
    answers: dict[str, Any] = {}
    for name, model in MODELS.items():
        folder = FOLDER / name
        network = random_model(model)
        logits = network(input_ids=torch.tensor([TOKENS])).logits[0].tolist()
        network.bfloat16().save_pretrained(folder)
        tokenizer = save_tokenizer(model.tokenizer, folder, model.model_type)
        messages = [{"role": "user", "content": PROMPT}]
        prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
        answers[name] = {"logits": sampled(logits), "prompt": prompt}

        for suffix, options in model.conversions.items():
            file = f"{folder}{suffix}.gguf"
            convert = [sys.executable, "-c", CONVERTER, source, model.tokenizer, str(folder), f"--outfile={file}"]
            # llama.cpp rounds the activations to the weights' dtype, so it computes from a file of f32.
            for file_type in ["f32", "bf16"][: 1 if suffix else 2]:
                subprocess.run([*convert, f"--outtype={file_type}", *options], check=True, stderr=subprocess.PIPE)
                if file_type == "f32":
                    output = subprocess.run([program, file, *map(str, TOKENS)], check=True, capture_output=True).stdout
                    rows = [[float(logit) for logit in line.split()] for line in output.splitlines()]
                    answers[Path(file).name] = {"logits": sampled(rows)}
        (folder / "generation_config.json").unlink(missing_ok=True)
        for compact in folder.glob("tokenizer.json"):
            compact.write_text(json.dumps(json.loads(compact.read_text())))
    whole = {"text": PROMPT, "tokens": TOKENS, "positions": POSITIONS, "logit_step": LOGIT_STEP, "models": answers}
    (FOLDER / "answers.json").write_text(json.dumps(whole) + "\n")


if __name__ == "__main__":
    main()
