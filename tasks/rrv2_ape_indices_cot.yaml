task: rrv2_ape_indices_cot
include: rrv2_ape_indices.yaml
tag: [rrv2_ape, rrv2_text]
description: |
  {{ instructions.ape.describe(role) }}
  {{ views.numbered.describe() }}
  {{ reasoning.ape.describe() }} Then write "So the answer should be:" and give the answer.
  {{ answers.ape_indices.describe() }}
  {{ instructions.ape.when_empty() }}
  {{ frame.markers.describe(has_exemplars, reasons=true) }}
doc_to_target: |
  {{ reasoning.ape.write(doc, answer, true) }}
  So the answer should be:
  {{ answers.ape_indices.write(doc, answer) or "none" }}
  |end response|
filter_list:
  - name: none
    filter:
      - function: !function harness_ext.tasks.scoring.Read
        parser: !function harness_ext.metrics.parsers.ape_indices
        after_reasoning: true
