task: sample_labels_symbols
include: sample_labels_names.yaml
description: |
  {{ instructions.labels.describe() }}
  {{ views.numbered.describe() }}
  {{ instructions.labels.define(uses_symbols=true) }}
  {{ answers.label_symbols.describe() }}
  {{ frame.markers.describe(has_exemplars) }}
doc_to_target: |
  {{ answers.label_symbols.write(doc, answer) }}
  |end response|
filter_list:
  - name: none
    filter:
      - function: !function harness_ext.tasks.scoring.Read
        parser: !function harness_ext.metrics.parsers.label_symbols
