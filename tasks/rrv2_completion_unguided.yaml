# The contamination test of Golchin and Surdeanu (2024). See docs/contamination.md.
task: rrv2_completion_unguided
include: _protocol
tag: [rrv2_completion]
problem: completion
corpora: [rrv2, sample]
num_fewshot: 0
repeats: 1
generation_kwargs:
  temperature: 0.0
description: |
  {{ instructions.completion.describe(has_exemplars) }}
doc_to_text: |
  First piece: {{ passages[0].lines[0] }}
  Second piece:
doc_to_target: |
  {{ answers.completion.write(doc, answer) }}
filter_list:
  - name: none
    filter:
      - function: !function harness_ext.tasks.scoring.Read
        parser: !function harness_ext.metrics.parsers.continuation
metric_list:
  - {metric: rouge_l, higher_is_better: null, aggregation: !function harness_ext.metrics.scores.mean_f1 }
  - {metric: near_exact_match, higher_is_better: null, aggregation: !function harness_ext.metrics.scores.mean_f1 }
  - {metric: unreadable, higher_is_better: false, aggregation: !function statistics.fmean }
  - {metric: truncated, higher_is_better: false, aggregation: !function statistics.fmean }
  - {metric: exemplars, higher_is_better: null, aggregation: !function statistics.fmean }
