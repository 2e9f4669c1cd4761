task: rrv2_am_amr_text_cot
include: rrv2_am_amr_text.yaml
tag: [rrv2_amr]
description: |
  {{ instructions.am.describe(role) }}
  {{ views.amr_text.describe() }}
  {{ reasoning.am.describe() }} Then write "So the answer should be:" and give the answer.
  {{ answers.am_bio.describe() }}
  {{ instructions.am.when_empty() }}
  {{ frame.markers.describe(has_exemplars, reasons=true) }}
doc_to_target: |
  {{ reasoning.am.write(doc, answer, true) }}
  So the answer should be:
  {{ answers.am_bio.write(doc, answer) or "none" }}
  |end response|
filter_list:
  - name: none
    filter:
      - function: !function harness_ext.tasks.scoring.Read
        parser: !function harness_ext.metrics.parsers.am_bio
        after_reasoning: true
