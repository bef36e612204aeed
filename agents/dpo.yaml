# Online DPO (Guo et al., 2024), on every pair of a source's samples that the reward tells apart.
agent: dpo
dpo_beta: 0.1
