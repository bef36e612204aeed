# REFRESH (Narayan et al., 2018) from scratch: a CNN over words, an LSTM over the document in reverse, and an LSTM
# extractor. RL draws its targets from the 15 best extracts of each document, and uses no baseline.
task: extract
model: refresh
hidden_size: 600
surface_features: off
block_trigrams: off
dropout: off
agent: refresh
candidates: 15
reward_spread: 0
kl: 0
batch_size: 20
lr: 1e-3
schedule: constant
clip: 5
average: off
eval_every: 100
mle: {steps: 400}
rl: {steps: 400}
