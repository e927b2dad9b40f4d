# The supervised baseline for cpu.yaml, and a warm start for it.
method: raft
model: HuggingFaceTB/SmolLM2-135M-Instruct
quantization: null
out: runs/raft-cpu
lora:
  r: 16
  lora_alpha: 32
  lora_dropout: 0.0
  layers_to_transform: [12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29]
data:
  max_passages: 3
  max_prompt_tokens: 1024
  min_support: 0.75
  held_out_share: 0.15
  held_out_limit: 60
trainer:
  per_device_train_batch_size: 1
  gradient_accumulation_steps: 2
  max_steps: 125
  learning_rate: 2e-4
  warmup_steps: 4
  optim: adamw_torch
  gradient_checkpointing: false
