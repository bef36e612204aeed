# Intra-attention, then self-critical training mixed with cross-entropy (Paulus et al., 2018).
model: paulus
vocabulary_size: 50000
embedding_size: 100
hidden_size: 200
decoder_size: 400
max_source_tokens: 800
max_output_tokens: 100
beams: 5
block_trigrams: true
scheduled_sampling: 0.25
agent: scst
reward: rougeL
samples: 1
reward_spread: 0
keep: none
kl: 0
mle_weight: 0.0016
mle: {steps: 100000, batch_size: 50, lr: 1e-3, eval_every: 2000}
rl: {steps: 20000, batch_size: 50, lr: 1e-4, eval_every: 1000}
