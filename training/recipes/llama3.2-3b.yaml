# The paper's set-up, for a GPU. NF4, LoRA of rank 64, 8-bit AdamW and its other values are the defaults.
#   porag train llama3.2-3b.yaml data.dataset=hotpotqa data.train=hotpot_train_v1.1.json
model: meta-llama/Llama-3.2-3B-Instruct
out: runs/porag-llama3.2-3b
data:
  max_passages: 4
trainer:
  # The paper gives neither a batch size nor a number of epochs or inner iterations.
  per_device_train_batch_size: 8
  gradient_accumulation_steps: 2
  num_iterations: 2
  num_train_epochs: 2
