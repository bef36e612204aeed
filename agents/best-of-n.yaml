# Reward-ranked fine-tuning (Dong et al., 2023): imitate the best of each source's samples.
agent: best-of-n
samples: 8
