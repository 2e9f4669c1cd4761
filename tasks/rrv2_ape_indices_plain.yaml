task: rrv2_ape_indices_plain
include: rrv2_ape_indices.yaml
description: |
  {{ instructions.ape.describe(role) }}
  {{ views.plain.describe() }}
  {{ answers.ape_indices.describe() }}
  {{ instructions.ape.when_empty() }}
  {{ frame.markers.describe(has_exemplars) }}
doc_to_text: |
  Review passage:
  {{ views.plain.show(passages[0]) }}

  Reply passage:
  {{ views.plain.show(passages[1]) }}

  Response:
  |begin response|
