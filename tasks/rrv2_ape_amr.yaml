task: rrv2_ape_amr
include: rrv2_ape_indices.yaml
tag: [rrv2_amr]
description: |
  {{ instructions.ape.describe(role) }}
  {{ views.amr_numbered.describe() }}
  {{ answers.ape_indices.describe() }}
  {{ instructions.ape.when_empty() }}
  {{ frame.markers.describe(has_exemplars) }}
doc_to_text: |
  Review passage:
  {{ views.amr_numbered.show(passages[0]) }}

  Reply passage:
  {{ views.amr_numbered.show(passages[1]) }}

  Response:
  |begin response|
inputs: !function harness_ext.inputs.AmrInputs
