task: rrv2_am_concrete
include: rrv2_am_indices_plain.yaml
description: |
  {{ instructions.am.describe(role) }}
  {{ views.plain.describe() }}
  {{ answers.am_concrete.describe() }}
  {{ instructions.am.when_empty() }}
  {{ frame.markers.describe(has_exemplars) }}
doc_to_target: |
  {{ answers.am_concrete.write(doc, answer) or "none" }}
  |end response|
filter_list:
  - name: none
    filter:
      - function: !function harness_ext.tasks.scoring.Read
        parser: !function harness_ext.metrics.parsers.am_concrete
