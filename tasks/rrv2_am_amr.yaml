task: rrv2_am_amr
include: rrv2_am_bio.yaml
tag: [rrv2_amr, rrv2_paper]
description: |
  {{ instructions.am.describe(role) }}
  {{ views.amr.describe() }}
  {{ answers.am_bio.describe() }}
  {{ instructions.am.when_empty() }}
  {{ frame.markers.describe(has_exemplars) }}
doc_to_text: |
  Passage:
  {{ views.amr.show(passages[0]) }}

  Response:
  |begin response|
inputs: !function harness_ext.inputs.AmrInputs
