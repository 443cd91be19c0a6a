run: {device: cpu, threads: 1}
model: {type: gpt2, layers: 1, width: 4, heads: 1, context: 8, dropout: 0.1}
data: {train: text.txt}
train: {steps: 8, batch: 4}
optimizer: {lr: 0.05, weight_decay: 0.1}
schedule: {type: cosine, warmup: 2}
precision: {init_scale: 1024, growth_interval: 2}
