# Shrinks agents/refresh.yaml for two CPU cores. Give this file after that one.
hidden_size: 128
word_vectors: sentence-transformers/all-MiniLM-L6-v2
dropout: on
candidates: 5
schedule: cosine
eval_every: 200
mle: {steps: 800, decay_steps: 800}
rl: {steps: 400, decay_steps: 400, lr: 3e-4}
