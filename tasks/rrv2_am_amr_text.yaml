task: rrv2_am_amr_text
include: rrv2_am_bio.yaml
tag: [rrv2_amr, rrv2_paper]
description: |
  {{ instructions.am.describe(role) }}
  {{ views.amr_text.describe() }}
  {{ answers.am_bio.describe() }}
  {{ instructions.am.when_empty() }}
  {{ frame.markers.describe(has_exemplars) }}
doc_to_text: |
  Passage:
  {{ views.amr_text.show(passages[0]) }}

  Response:
  |begin response|
inputs: !function harness_ext.inputs.AmrInputs
