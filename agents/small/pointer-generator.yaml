# Shrinks agents/pointer-generator.yaml for two CPU cores. Give this file after that one.
vocabulary_size: 4000
embedding_size: 64
hidden_size: 128
dropout_rate: 0.1
beams: 4
max_source_tokens: 200
max_output_tokens: 60
coverage_from: 500
word_vectors: sentence-transformers/all-MiniLM-L6-v2
eval_rows: 200
mle: {steps: 1000, batch_size: 32, lr: 4e-3, schedule: cosine, decay_steps: 1000, eval_every: 500}
