task: rrv2_ape_indices
include: _protocol
tag: [rrv2_ape, rrv2_paper, rrv2_text]
corpora: [rrv2, sample, disapere, custom]
custom_dataset: !function harness_ext.tasks.rrv2.pairs
# `views.numbered.show` is the macro `show` in templates/views/numbered.jinja, and so on.
description: |
  {{ instructions.ape.describe(role) }}
  {{ views.numbered.describe() }}
  {{ answers.ape_indices.describe() }}
  {{ instructions.ape.when_empty() }}
  {{ frame.markers.describe(has_exemplars) }}
doc_to_text: |
  Review passage:
  {{ views.numbered.show(passages[0]) }}

  Reply passage:
  {{ views.numbered.show(passages[1]) }}

  Response:
  |begin response|
doc_to_target: |
  {{ answers.ape_indices.write(doc, answer) or "none" }}
  |end response|
filter_list:
  - name: none
    filter:
      - function: !function harness_ext.tasks.scoring.Read
        parser: !function harness_ext.metrics.parsers.ape_indices
metric_list:
  - {metric: f1, higher_is_better: true, aggregation: !function harness_ext.metrics.scores.mean_f1 }
  - {metric: binary_f1, higher_is_better: true, aggregation: !function harness_ext.metrics.scores.mean_f1 }
  - {metric: pair_f1, higher_is_better: true, aggregation: !function harness_ext.metrics.scores.mean_f1 }
  - {metric: binary_f1_std, higher_is_better: null, aggregation: !function harness_ext.metrics.scores.std_over_trials }
  - {metric: unreadable, higher_is_better: false, aggregation: !function statistics.fmean }
  - {metric: off_format, higher_is_better: false, aggregation: !function statistics.fmean }
  - {metric: truncated, higher_is_better: false, aggregation: !function statistics.fmean }
  - {metric: exemplars, higher_is_better: null, aggregation: !function statistics.fmean }
