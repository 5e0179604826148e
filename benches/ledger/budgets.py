"""What each count may be: the fixed budgets, and the margin around the recorded counts."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

from . import cards
from .cards import Card
from .measure import Row

WITH_MATRIX_UNITS = [card for card in cards.ALL if card.has_matrix_units]
WITHOUT_MATRIX_UNITS = [card for card in cards.ALL if not card.has_matrix_units]
MOBILE = [cards.MALI_G610, cards.ADRENO_740]
HIGHER_IS_BETTER = {"share on matrix units", "sector use", "bytes a load", "multiplies an instruction"}
MARGIN = 0.05
# Intel's compiler is not of a fixed version.
WIDER_MARGINS = {"instructions a multiply": 0.15, "registers": 0.15}


@dataclass(frozen=True)
class Budget:
    """It holds for each hot kernel of a probe."""

    work: str
    count: str
    at_most: float = math.inf
    at_least: float = 0
    on: list[Card] = field(default_factory=lambda: cards.ALL)


FIXED = [
    Budget("7B prefill", "launches", at_most=450),
    Budget("7B prefill", "share on matrix units", at_least=0.95, on=WITH_MATRIX_UNITS),
    Budget("7B token", "flushes", at_most=40),
    Budget("7B token", "drains", at_most=0),
    Budget("7B tokens unread", "drains", at_most=0),
    # Its launches fill the queue once. A wait for the chosen experts would come in each of 48 layers.
    Budget("mixture prefill", "waits", at_most=1),
    Budget("mixture prefill", "share on matrix units", at_least=0.95, on=WITH_MATRIX_UNITS),
    Budget("mixture token", "waits", at_most=1),
    # Its experts have 16 GB, and those that a token chooses 1 GB.
    Budget("mixture token", "MB moved", at_most=2000),
    Budget("Qwen3.5 token", "waits", at_most=1),
    # The four tensors have 34 MB, and the scores would have 134 MB in f16.
    Budget("attention forwards", "MB moved", at_most=100),
    Budget("attention backwards", "launches", at_most=4),
    Budget("attention backwards", "share on matrix units", at_least=0.95, on=WITH_MATRIX_UNITS),
    Budget("attention backwards", "MB at the peak", at_most=100),
    Budget("attention of one query", "share in small launches", at_most=0.5),
    # A copy of the cache in f32 would have 4 MB.
    Budget("attention of one f32 query", "MB at the peak", at_most=2),
    Budget("eigh 256", "launches", at_most=300),
    Budget("f32 product", "instructions a multiply", at_most=1.6, on=MOBILE),
    Budget("f16 product", "instructions a multiply", at_most=1.6, on=MOBILE),
    Budget("f16 product", "multiplies an instruction", at_least=2, on=[cards.RX_6800]),
    Budget("3 x 3, stride 2", "instructions a multiply", at_most=1.6, on=MOBILE),
    Budget("rows by Q4_K", "instructions a multiply", at_most=1.6, on=MOBILE),
    Budget("rows by Q4_K, integer dots", "multiplies an instruction", at_least=4, on=WITHOUT_MATRIX_UNITS),
    Budget("one row by Q4_K", "instructions a multiply", at_most=2),
    Budget("one row by Q4_K", "bytes a load", at_least=16),
    # For 128 keys: four for each 32, and two at the end. A softmax over scores in local memory needs more.
    Budget("attention's forward kernel", "barriers", at_most=18),
    Budget("attention's kernel for one query", "lines an access", at_most=5),
]


def over_fixed(row: Row) -> Iterator[str]:
    if row.counts.get("spills"):
        yield "it spills, or has private memory"
    for budget in FIXED:
        if budget.work == row.work and any(card.key == row.card for card in budget.on):
            value = row.counts[budget.count]
            if value > budget.at_most:
                yield f"{budget.count}: {value:g}, and the budget is at most {budget.at_most:g}"
            if value < budget.at_least:
                yield f"{budget.count}: {value:g}, and the budget is at least {budget.at_least:g}"


def over_recorded(row: Row, recorded: Row | None) -> Iterator[str]:
    if recorded is None or recorded.counts.keys() != row.counts.keys():
        yield "its counts are not recorded"
        return
    for name, value in row.counts.items():
        before = recorded.counts[name]
        loss = before - value if name in HIGHER_IS_BETTER else value - before
        # A share's margin is of the whole.
        scale = 1 if name.startswith("share") else before
        if loss > WIDER_MARGINS.get(name, MARGIN) * scale:
            yield f"{name}: {value:g}, and {before:g} is recorded"
