# QLoRA on one card of 12 GB: as lora.yaml, with the frozen weights in 4 bits.
#     launch/run -n 1 configs/qlora.yaml data.train=chats.jsonl
model: {from: Qwen/Qwen3-8B, context: 2048}
data: {train: ../data/chats.jsonl}
lora: {rank: 16, base: nf4}
train: {epochs: 1, batch: 16, recompute: true}
precision: {dtype: bf16}
eval: {every: 100, samples: 256}
