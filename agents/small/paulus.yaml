# Shrinks agents/paulus.yaml for two CPU cores. Give this file after that one.
vocabulary_size: 4000
embedding_size: 64
hidden_size: 128
dropout_rate: 0.1
beams: 1
max_source_tokens: 200
max_output_tokens: 60
decoder_size: 128
samples: 4
temperature: 0.7
word_vectors: sentence-transformers/all-MiniLM-L6-v2
eval_rows: 300
mle: {steps: 600, batch_size: 64, lr: 4e-3, schedule: cosine, decay_steps: 600, eval_every: 300}
rl: {steps: 200, batch_size: 32, lr: 5e-4, schedule: cosine, decay_steps: 200, eval_every: 50}
