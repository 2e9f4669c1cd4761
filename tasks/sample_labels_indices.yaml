task: sample_labels_indices
include: sample_labels_names.yaml
description: |
  {{ instructions.labels.describe() }}
  {{ views.numbered.describe() }}
  {{ instructions.labels.define() }}
  {{ answers.label_indices.describe() }}
  {{ frame.markers.describe(has_exemplars) }}
doc_to_target: |
  {{ answers.label_indices.write(doc, answer) }}
  |end response|
filter_list:
  - name: none
    filter:
      - function: !function harness_ext.tasks.scoring.Read
        parser: !function harness_ext.metrics.parsers.label_indices
