# The plain GRPO baseline for cpu.yaml: the reward is answer F1.
method: grpo
model: HuggingFaceTB/SmolLM2-135M-Instruct
quantization: null
out: runs/grpo-cpu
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
  num_generations: 32
  per_device_train_batch_size: 32
  gradient_accumulation_steps: 2
  max_steps: 125
  max_completion_length: 12
  temperature: 0.9
  learning_rate: 2e-4
  warmup_steps: 4
  loss_type: dr_grpo
  optim: adamw_torch
  gradient_checkpointing: false
