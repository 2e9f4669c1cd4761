task: rrv2_am_concrete_cot
include: rrv2_am_concrete.yaml
description: |
  {{ instructions.am.describe(role) }}
  {{ views.plain.describe() }}
  {{ reasoning.am.describe() }} Then write "So the answer should be:" and give the answer.
  {{ answers.am_concrete.describe() }}
  {{ instructions.am.when_empty() }}
  {{ frame.markers.describe(has_exemplars, reasons=true) }}
doc_to_target: |
  {{ reasoning.am.write(doc, answer, true) }}
  So the answer should be:
  {{ answers.am_concrete.write(doc, answer) or "none" }}
  |end response|
filter_list:
  - name: none
    filter:
      - function: !function harness_ext.tasks.scoring.Read
        parser: !function harness_ext.metrics.parsers.am_concrete
        after_reasoning: true
