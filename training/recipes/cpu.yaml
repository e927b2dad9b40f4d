# PORAG on two CPU cores:  porag train cpu.yaml data.train=questions.csv data.index=kb
model: HuggingFaceTB/SmolLM2-135M-Instruct
quantization: null  # NF4 only saves memory, and is slower on a CPU.
out: runs/porag-cpu
lora: {r: 16, lora_alpha: 32, lora_dropout: 0.0}
data:
  max_passages: 3
  max_prompt_tokens: 1024
trainer:
  num_generations: 16  # Replies share their prompt, so a large group costs little more than a small one.
  per_device_train_batch_size: 16
  max_steps: 100
  max_completion_length: 12
  temperature: 0.8
  learning_rate: 3e-4
  head_learning_rate: 5e-4
  optim: adamw_torch
  gradient_checkpointing: false
