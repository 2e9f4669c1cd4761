task: rrv2_am_indices
include: _protocol
tag: [rrv2_am, rrv2_paper, rrv2_text]
corpora: [rrv2, sample, custom]
custom_dataset: !function harness_ext.tasks.rrv2.passages
# `views.numbered.show` is the macro `show` in templates/views/numbered.jinja, and so on.
description: |
  {{ instructions.am.describe(role) }}
  {{ views.numbered.describe() }}
  {{ answers.am_indices.describe() }}
  {{ instructions.am.when_empty() }}
  {{ frame.markers.describe(has_exemplars) }}
doc_to_text: |
  Passage:
  {{ views.numbered.show(passages[0]) }}

  Response:
  |begin response|
doc_to_target: |
  {{ answers.am_indices.write(doc, answer) or "none" }}
  |end response|
filter_list:
  - name: none
    filter:
      - function: !function harness_ext.tasks.scoring.Read
        parser: !function harness_ext.metrics.parsers.am_indices
metric_list:
  - {metric: f1, higher_is_better: true, aggregation: !function harness_ext.metrics.scores.mean_f1 }
  - {metric: micro_f1, higher_is_better: true, aggregation: !function harness_ext.metrics.scores.mean_f1 }
  - {metric: macro_f1, higher_is_better: true, aggregation: !function harness_ext.metrics.scores.mean_f1 }
  - {metric: span_f1, higher_is_better: true, aggregation: !function harness_ext.metrics.scores.mean_f1 }
  - {metric: micro_f1_std, higher_is_better: null, aggregation: !function harness_ext.metrics.scores.std_over_trials }
  - {metric: unreadable, higher_is_better: false, aggregation: !function statistics.fmean }
  - {metric: off_format, higher_is_better: false, aggregation: !function statistics.fmean }
  - {metric: truncated, higher_is_better: false, aggregation: !function statistics.fmean }
  - {metric: exemplars, higher_is_better: null, aggregation: !function statistics.fmean }
