# Shrinks agents/seq2seq.yaml for two CPU cores. Give this file after that one.
vocabulary_size: 4000
embedding_size: 64
hidden_size: 128
dropout_rate: 0.1
beams: 4
block_trigrams: true
word_vectors: sentence-transformers/all-MiniLM-L6-v2
eval_rows: 300
mle: {steps: 1000, batch_size: 64, lr: 4e-3, schedule: cosine, decay_steps: 1000, eval_every: 500}
