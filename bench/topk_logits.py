"""Writes 64 rows of GPT-2's bfloat16 logits, for the topk/logits cases. Needs torch and transformers.

Usage: python bench/topk_logits.py logits.bf16 && HOTKEEL_BENCH_LOGITS=logits.bf16 hotkeel bench topk/logits
"""

import sys

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

MODEL = "openai-community/gpt2"
ROWS = 64
TEXT = (
    "The harbour was quiet when the first boats came in. A crane swung over the pier, and two men began to count the "
    "crates of fish, writing each total in a damp notebook. By noon the market had opened, prices had fallen, and the "
    "cooks of the town were arguing about which of the catch was the best. Nobody could remember a better year."
)


def main(path: str) -> None:
    tokens = AutoTokenizer.from_pretrained(MODEL)(TEXT, return_tensors="pt").input_ids[:, :ROWS]
    with torch.no_grad():
        logits = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.bfloat16)(tokens).logits[0]
    assert len(logits) == ROWS
    logits.view(torch.int16).numpy().tofile(path)


if __name__ == "__main__":
    main(sys.argv[1])
