task: rrv2_ape_matrix
include: rrv2_ape_indices_plain.yaml
description: |
  {{ instructions.ape.describe(role) }}
  {{ views.plain.describe() }}
  {{ answers.ape_matrix.describe() }}
  {{ instructions.ape.when_empty() }}
  {{ frame.markers.describe(has_exemplars) }}
doc_to_target: |
  {{ answers.ape_matrix.write(doc, answer) or "none" }}
  |end response|
filter_list:
  - name: none
    filter:
      - function: !function harness_ext.tasks.scoring.Read
        parser: !function harness_ext.metrics.parsers.ape_matrix
metric_list:
  - {metric: f1, higher_is_better: true, aggregation: !function harness_ext.metrics.scores.mean_f1 }
  - {metric: binary_f1, higher_is_better: true, aggregation: !function harness_ext.metrics.scores.mean_f1 }
  - {metric: binary_f1_std, higher_is_better: null, aggregation: !function harness_ext.metrics.scores.std_over_trials }
  - {metric: unreadable, higher_is_better: false, aggregation: !function statistics.fmean }
  - {metric: off_format, higher_is_better: false, aggregation: !function statistics.fmean }
  - {metric: truncated, higher_is_better: false, aggregation: !function statistics.fmean }
  - {metric: exemplars, higher_is_better: null, aggregation: !function statistics.fmean }
