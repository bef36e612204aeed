# DialogSum dialogue summarisation (Chen et al., 2021; CC BY-NC-SA 4.0). Each line of a source is one turn.
task: summarize
data: data/dialogsum
max_source_tokens: 512
max_output_tokens: 128
metrics: [rouge, meaning, grammar, rouge1, rouge2, rougeLsum, bleu, length_ratio, repetition]
