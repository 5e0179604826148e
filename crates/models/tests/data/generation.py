#!/usr/bin/env python3
"""Writes generation.json beside this file: how transformers renders some chat templates, and what it generates with
the tiny Qwen3 of language.py under some generation_config.json files. Needs torch and transformers.
"""

import json
import shutil
import tempfile
from pathlib import Path
from typing import Any

import torch
import transformers

MODEL = Path(__file__).parent / "language" / "qwen3"
QUESTION = "hello"
MESSAGES = [
    {"role": "user", "content": "Is 1 < 2 & 'é' \"{{ 3 }}\"?"},
    {"role": "assistant", "content": "<think>\nhm\n</think>\n\nYes."},
    {"role": "user", "content": " Why? "},
]
TEMPLATES = [
    "{% if tools is iterable and tools|length > 0 %}tools{% else %}none{% endif %}",
    "{{ documents is iterable }} {{ messages is iterable }} {{ 'a' is iterable }} {{ 1 is iterable }}",
    "{% if absent is iterable and absent|length %}a{% endif %}{{ absent|count }} {{ absent is defined }}",
    "{{ 'a' is sequence }} {{ messages is sequence }} {{ messages[0] is sequence }} {{ tools is sequence }}",
    "{{ tools }} {{ add_generation_prompt }} {{ 1 == 2 }} {{ tools|string }} {{ 'x' ~ true }}",
    "{% for m in messages %}\n  {% generation %}\n{{ m.content }}\n  {% endgeneration %}\n{% endfor %}",
    "a {%- generation -%} b {%- endgeneration -%} c {%generation%}{% set x = 1 %}{%endgeneration%}{{ x }} generation",
    "{{ messages|tojson }} {{ {'b': [1, 2.5, none, true], 'a': {} }|tojson }}",
    "{{ messages[:1]|tojson(indent=2) }} {{ messages[0].content|tojson(ensure_ascii=true) }}",
    "{{ strftime_now is defined }} {{ strftime_now('%%') }}",
    "{{ bos_token }} {{ eos_token }} {{ pad_token }} {{ unk_token is defined }}",
    "{% for m in messages %}\r\n{{ m.role }}\r\n{% endfor %}\r\nend\r\n",
    "{{ messages[1].content.split('</think>')[-1].lstrip('\\n') }} {{ messages[-1].content|trim }}",
    (
        "{% set ns = namespace(last=0) %}{% for m in messages[::-1] %}{% if m.role == 'assistant' %}"
        "{% set ns.last = loop.index0 %}{% break %}{% endif %}{% endfor %}{{ ns.last }}"
    ),
    "{{ messages|selectattr('role', 'equalto', 'user')|map(attribute='role')|join(', ') }}",
]


def reply(settings: dict[str, Any]) -> list[int]:
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(MODEL, folder, dirs_exist_ok=True)
        Path(folder, "generation_config.json").write_text(json.dumps(settings))
        model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    question = [{"role": "user", "content": QUESTION}]
    prompt = tokenizer.apply_chat_template(question, add_generation_prompt=True, return_tensors="pt")["input_ids"]
    return list(model.generate(prompt)[0, prompt.shape[1] :].tolist())


def main() -> None:
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL, pad_token="<|start|>")
    templates = [
        [source, tokenizer.apply_chat_template(MESSAGES, chat_template=source, add_generation_prompt=True, tokenize=False)]
        for source in TEMPLATES
    ]
    greedy = {"do_sample": False, "max_new_tokens": 24, "eos_token_id": 2}
    penalised = greedy | {"repetition_penalty": 3.0}
    # Each of these leaves one token to draw from.
    narrowed = [greedy | {"do_sample": True} | only for only in ({"top_k": 1}, {"top_p": 1e-6}, {"min_p": 1.0})]
    second_stop = penalised | {"eos_token_id": [2, reply(penalised)[12]]}
    replies = []
    for settings in [greedy, penalised, second_stop, *narrowed, greedy | {"do_sample": True, "temperature": 1e-4}]:
        tokens = reply(settings)
        has_stopped = len(tokens) < greedy["max_new_tokens"]
        text = tokenizer.decode(tokens[:-1] if has_stopped else tokens, skip_special_tokens=True)
        replies.append({"settings": settings, "text": text, "has_stopped": has_stopped})
    answers = {"question": QUESTION, "replies": replies, "messages": MESSAGES, "templates": templates}
    Path(__file__).with_suffix(".json").write_text(json.dumps(answers) + "\n")


if __name__ == "__main__":
    main()
