# Deep Communicating Agents, with a reward for each sentence (Celikyilmaz et al., 2018).
model: dca
vocabulary_size: 50000
embedding_size: 200
hidden_size: 128
max_source_tokens: 800
max_output_tokens: 110
beams: 5
block_trigrams: true
agent: scst
reward: rougeL
intermediate: true
samples: 1
reward_spread: 0
keep: none
kl: 0
mle_weight: 0.03
mle: {steps: 200000, batch_size: 16, lr: 1e-3, eval_every: 3000}
rl: {steps: 20000, batch_size: 16, lr: 1e-5, eval_every: 1000}
