"""Renders each chat template in llama.cpp's folder `models` with transformers, into answers.json in that folder.

python templates.py MODELS
"""

import json
import sys
from pathlib import Path
from typing import Any

from jinja2 import TemplateError
from tokenizers import Tokenizer, models
from transformers import PreTrainedTokenizerFast

SPECIAL_TOKENS = {"bos_token": "<s>", "eos_token": "</s>"}
QUESTION = {"role": "user", "content": ' What is "1 < 2"?\n重み '}
LONG = [
    {"role": "system", "content": "Be brief."},
    QUESTION,
    {"role": "assistant", "content": "<think>\nHm.\n</think>\n\nTrue."},
    {"role": "user", "content": "And 3?"},
    {"role": "assistant", "content": "<|channel>thought\nHm.<channel|>Three."},
    {"role": "user", "content": "Thanks"},
]
CONVERSATIONS = [[QUESTION], LONG[1:], LONG]
ARGUMENTS: list[dict[str, Any]] = [{}, {"enable_thinking": True}, {"enable_thinking": False}]


def render(tokenizer: Any, source: str, messages: list[dict[str, str]], arguments: dict[str, Any]) -> str | None:
    """None if the template refuses the conversation."""
    try:
        return str(
            tokenizer.apply_chat_template(
                messages, chat_template=source, tokenize=False, add_generation_prompt=True, **arguments
            )
        )
    except TemplateError:
        return None


def main() -> None:
    folder = Path(sys.argv[1])
    tokenizer: Any = PreTrainedTokenizerFast(tokenizer_object=Tokenizer(models.BPE()), **SPECIAL_TOKENS)
    cases = []
    for path in sorted(folder.glob("templates/*.jinja")):
        source = path.read_text(encoding="utf-8")
        for messages in CONVERSATIONS:
            for arguments in ARGUMENTS:
                try:
                    text = render(tokenizer, source, messages, arguments)
                except TypeError:
                    # The template is for tool use, and cannot do without a list of tools.
                    arguments = arguments | {"tools": []}
                    text = render(tokenizer, source, messages, arguments)
                cases.append({"template": path.name, "messages": messages, "arguments": arguments, "text": text})
    (folder / "answers.json").write_text(json.dumps({"special_tokens": SPECIAL_TOKENS, "cases": cases}))


if __name__ == "__main__":
    main()
