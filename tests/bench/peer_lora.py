"""Tunes a model with transformers and PEFT on samples from `mpdist preview`, and prints a line of JSON."""

import argparse
import json
import time
from pathlib import Path

import peft
import torch
import transformers


def collate(samples):
    """Padded on the right, as TRL does. The loss's own shift takes each target from the next position."""
    length = max(len(sample["ids"]) for sample in samples)
    rows = {"input_ids": [], "attention_mask": [], "labels": []}
    for sample in samples:
        ids, padding = sample["ids"], length - len(sample["ids"])
        labels = [token if counts else -100 for token, counts in zip(ids, sample["targets"], strict=True)]
        rows["input_ids"].append(ids + [0] * padding)
        rows["attention_mask"].append([1] * len(ids) + [0] * padding)
        rows["labels"].append(labels + [-100] * padding)
    return {name: torch.tensor(values) for name, values in rows.items()}


def batches_of(path, size):
    samples = json.loads(Path(path).read_text())["samples"]
    return [collate(samples[first : first + size]) for first in range(0, len(samples), size)]


@torch.no_grad()
def validate(model, batches):
    model.eval()
    counts = [int((batch["labels"][:, 1:] != -100).sum()) for batch in batches]
    losses = [float(model(**batch, use_cache=False).loss) for batch in batches]
    return sum(loss * count for loss, count in zip(losses, counts, strict=True)) / sum(counts)


def train(model, batches, rate):
    model.train()
    learning = [value for value in model.parameters() if value.requires_grad]
    optimizer = torch.optim.AdamW(learning, rate, betas=(0.9, 0.95), weight_decay=0, fused=True)
    started = time.perf_counter()
    for batch in batches:
        model(**batch, use_cache=False).loss.backward()
        torch.nn.utils.clip_grad_norm_(learning, 1)
        optimizer.step()
        optimizer.zero_grad()
    return time.perf_counter() - started


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="with --train the base, and otherwise a PEFT folder to validate")
    parser.add_argument("valid")
    parser.add_argument("--train")
    parser.add_argument("--dtype", choices=["float32", "bfloat16"], default="float32", help="of the base")
    for name in ("--batch", "--rank", "--threads"):
        parser.add_argument(name, type=int, required=True)
    parser.add_argument("--lr", type=float, required=True)
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    torch.manual_seed(0)
    valid, dtype = batches_of(options.valid, options.batch), getattr(torch, options.dtype)
    if not options.train:
        model = peft.AutoPeftModelForCausalLM.from_pretrained(options.model, dtype=dtype)
        print(json.dumps({"last": validate(model, valid)}))
        return
    config = peft.LoraConfig(r=options.rank, lora_alpha=2 * options.rank, target_modules="all-linear")
    model = peft.get_peft_model(
        transformers.AutoModelForCausalLM.from_pretrained(options.model, dtype=dtype), config
    )
    first = validate(model, valid)
    seconds = train(model, batches_of(options.train, options.batch), options.lr)
    print(json.dumps({"first": first, "last": validate(model, valid), "training": seconds}))


if __name__ == "__main__":
    main()
