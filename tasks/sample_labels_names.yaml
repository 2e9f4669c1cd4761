task: sample_labels_names
include: _protocol
tag: [sample_labels]
problem: labels
# Each label set is a corpus, whose name replaces `sample_labels` in the task's name and tag.
corpora:
  - sample_labels
  - disapere_review_action
  - disapere_fine_review_action
  - disapere_aspect
  - disapere_polarity
  - disapere_rebuttal_stance
  - disapere_rebuttal_action
  - f1000rd_pragmatics
  - custom_labels
description: |
  {{ instructions.labels.describe() }}
  {{ views.numbered.describe() }}
  {{ instructions.labels.define() }}
  {{ answers.label_names.describe() }}
  {{ frame.markers.describe(has_exemplars) }}
doc_to_text: |
  Passage:
  {{ views.numbered.show(passages[0]) }}

  Response:
  |begin response|
doc_to_target: |
  {{ answers.label_names.write(doc, answer) }}
  |end response|
filter_list:
  - name: none
    filter:
      - function: !function harness_ext.tasks.scoring.Read
        parser: !function harness_ext.metrics.parsers.label_names
metric_list:
  - {metric: f1, higher_is_better: true, aggregation: !function harness_ext.metrics.scores.mean_f1 }
  - {metric: macro_f1, higher_is_better: true, aggregation: !function harness_ext.metrics.scores.mean_f1 }
  - {metric: micro_f1, higher_is_better: true, aggregation: !function harness_ext.metrics.scores.mean_f1 }
  - {metric: macro_f1_std, higher_is_better: null, aggregation: !function harness_ext.metrics.scores.std_over_trials }
  - {metric: unreadable, higher_is_better: false, aggregation: !function statistics.fmean }
  - {metric: off_format, higher_is_better: false, aggregation: !function statistics.fmean }
  - {metric: truncated, higher_is_better: false, aggregation: !function statistics.fmean }
  - {metric: exemplars, higher_is_better: null, aggregation: !function statistics.fmean }
