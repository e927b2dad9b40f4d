# PORAG on two CPU cores:  porag train cpu.yaml data.train=questions.csv data.index=kb
model: HuggingFaceTB/SmolLM2-135M-Instruct
quantization: null  # NF4 only saves memory, and is slower on a CPU.
out: runs/porag-cpu
lora:
  r: 16
  lora_alpha: 32
  lora_dropout: 0.0
  # The backward pass stops at the first of these.
  layers_to_transform: [12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29]
data:
  max_passages: 3
  max_prompt_tokens: 1024
  min_support: 0.75
  held_out_share: 0.15
  held_out_limit: 60
trainer:
  num_generations: 32  # Replies share their prompt, so a large group costs little more than a small one.
  per_device_train_batch_size: 32
  gradient_accumulation_steps: 2
  max_steps: 125
  max_completion_length: 12
  temperature: 0.9
  learning_rate: 2e-4
  warmup_steps: 4
  loss_type: dr_grpo  # The paper's mean over a reply's tokens favours "yes" and "no".
  # At the paper's values, clipping gives a step with no right reply the same size as any other.
  policy_weight: 1
  min_deviation: 0.2
  kl_weight: 0  # It would cost another pass over each prompt.
  optim: adamw_torch
  gradient_checkpointing: false
