task: rrv2_am_indices_plain
include: rrv2_am_indices.yaml
description: |
  {{ instructions.am.describe(role) }}
  {{ views.plain.describe() }}
  {{ answers.am_indices.describe() }}
  {{ instructions.am.when_empty() }}
  {{ frame.markers.describe(has_exemplars) }}
doc_to_text: |
  Passage:
  {{ views.plain.show(passages[0]) }}

  Response:
  |begin response|
