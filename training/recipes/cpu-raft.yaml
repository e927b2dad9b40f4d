# The supervised baseline for cpu.yaml, and a warm start for it.
method: raft
model: HuggingFaceTB/SmolLM2-135M-Instruct
quantization: null
out: runs/raft-cpu
lora: {r: 16, lora_alpha: 32, lora_dropout: 0.0}
data:
  max_passages: 3
  max_prompt_tokens: 1024
trainer:
  per_device_train_batch_size: 1
  max_steps: 200  # A step costs about half of one of cpu.yaml.
  learning_rate: 3e-4
  optim: adamw_torch
  gradient_checkpointing: false
