#!/usr/bin/env python3
"""The twin of the finetune example in PyTorch, with the same options and report. It needs torch, transformers and peft.

With the same --adapter, no --dropout, and a --batch that holds the whole file, both print the same losses.
"""

import argparse
import csv
from pathlib import Path

import torch
import torch.nn.functional as F
from peft import LoraConfig, PeftModel, get_peft_model
from transformers import AutoModel, AutoTokenizer, PreTrainedTokenizerBase

Pairs = list[list[str]]


def embed(model: PeftModel, pairs: Pairs, tokenizer: PreTrainedTokenizerBase) -> tuple[torch.Tensor, ...]:
    texts = [query for query, _ in pairs] + [answer for _, answer in pairs]
    batch = tokenizer(texts, padding=True, truncation=True, max_length=256, return_tensors="pt").to(model.device)
    hidden = model(**batch).last_hidden_state
    mask = batch["attention_mask"].unsqueeze(-1)
    return F.normalize((hidden * mask).sum(1) / mask.sum(1)).chunk(2)


def ranking_loss(queries: torch.Tensor, answers: torch.Tensor) -> torch.Tensor:
    scores = queries @ answers.T * 20
    return F.cross_entropy(scores, torch.arange(len(scores), device=scores.device))


def train(model: PeftModel, pairs: Pairs, tokenizer: PreTrainedTokenizerBase, arguments: argparse.Namespace) -> None:
    batch_size = min(arguments.batch, len(pairs))
    steps_per_epoch = len(pairs) // batch_size
    steps = arguments.epochs * steps_per_epoch
    warm_up = steps // 10
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(trained, arguments.rate)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: (step + 1) / warm_up if step < warm_up else (steps - step) / (steps - warm_up)
    )

    model.train()
    for epoch in range(arguments.epochs):
        total = 0.0
        for picked in torch.randperm(len(pairs)).split(batch_size)[:steps_per_epoch]:
            optimizer.zero_grad()
            loss = ranking_loss(*embed(model, [pairs[index] for index in picked], tokenizer))
            loss.backward()
            torch.nn.utils.clip_grad_norm_(trained, 1.0)
            optimizer.step()
            schedule.step()
            total += loss.item()
        print(f"epoch {epoch + 1}: loss {total / steps_per_epoch:.4f}")


@torch.no_grad()
def score(model: PeftModel, pairs: Pairs, tokenizer: PreTrainedTokenizerBase) -> str:
    model.eval()
    parts = [embed(model, pairs[first : first + 16], tokenizer) for first in range(0, len(pairs), 16)]
    queries, answers = map(torch.cat, zip(*parts))
    right = sum(pair[1] == pairs[nearest][1] for pair, nearest in zip(pairs, (queries @ answers.T).argmax(1)))
    return f"loss {ranking_loss(queries, answers):.4f}, and {right} of {len(pairs)} queries find their answer"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pairs", type=Path)
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--adapter")
    parser.add_argument("--out")
    for name, default in [("epochs", 10), ("batch", 16), ("rate", 2e-3), ("rank", 8), ("dropout", 0.1), ("seed", 0)]:
        parser.add_argument(f"--{name}", type=type(default), default=default)
    arguments = parser.parse_args()
    lines = arguments.pairs.read_text(encoding="utf-8-sig").splitlines()
    pairs = list(csv.reader(filter(str.strip, lines), delimiter="\t"))
    torch.manual_seed(arguments.seed)

    tokenizer = AutoTokenizer.from_pretrained(arguments.model)
    bert = AutoModel.from_pretrained(
        arguments.model, hidden_dropout_prob=arguments.dropout, attention_probs_dropout_prob=arguments.dropout
    ).to("cuda" if torch.cuda.is_available() else "cpu")
    if arguments.adapter:
        model = PeftModel.from_pretrained(bert, arguments.adapter, is_trainable=True)
    else:
        lora = LoraConfig(r=arguments.rank, lora_alpha=2 * arguments.rank, target_modules=["query", "value"])
        model = get_peft_model(bert, lora)

    print("before:", score(model, pairs, tokenizer))
    if arguments.epochs > 0:
        train(model, pairs, tokenizer, arguments)
        print("after:", score(model, pairs, tokenizer))
    if arguments.out:
        model.save_pretrained(arguments.out)


if __name__ == "__main__":
    main()
