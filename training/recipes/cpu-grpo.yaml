# The plain GRPO baseline for cpu.yaml: the reward is answer F1.
method: grpo
model: HuggingFaceTB/SmolLM2-135M-Instruct
quantization: null
out: runs/grpo-cpu
lora: {r: 16, lora_alpha: 32, lora_dropout: 0.0}
data:
  max_passages: 3
  max_prompt_tokens: 1024
trainer:
  num_generations: 16
  per_device_train_batch_size: 16
  max_steps: 100
  max_completion_length: 12
  temperature: 0.8
  learning_rate: 3e-4
  optim: adamw_torch
  gradient_checkpointing: false
