task: rrv2_ape_concrete
include: rrv2_ape_indices_plain.yaml
description: |
  {{ instructions.ape.describe(role) }}
  {{ views.plain.describe() }}
  {{ answers.ape_concrete.describe() }}
  {{ instructions.ape.when_empty() }}
  {{ frame.markers.describe(has_exemplars) }}
doc_to_target: |
  {{ answers.ape_concrete.write(doc, answer) or "none" }}
  |end response|
filter_list:
  - name: none
    filter:
      - function: !function harness_ext.tasks.scoring.Read
        parser: !function harness_ext.metrics.parsers.ape_concrete
longest_answer: !function harness_ext.metrics.problems.get_longest_copied_answer
