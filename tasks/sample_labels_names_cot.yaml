task: sample_labels_names_cot
include: sample_labels_names.yaml
description: |
  {{ instructions.labels.describe() }}
  {{ views.numbered.describe() }}
  {{ instructions.labels.define() }}
  {{ reasoning.labels.describe() }} Then write "So the answer should be:" and give the answer.
  {{ answers.label_names.describe() }}
  {{ frame.markers.describe(has_exemplars, reasons=true) }}
doc_to_target: |
  {{ reasoning.labels.write(doc, answer) }}
  So the answer should be:
  {{ answers.label_names.write(doc, answer) }}
  |end response|
filter_list:
  - name: none
    filter:
      - function: !function harness_ext.tasks.scoring.Read
        parser: !function harness_ext.metrics.parsers.label_names
        after_reasoning: true
