task: rrv2_completion_guided
include: rrv2_completion_unguided.yaml
doc_to_text: |
  {{ instructions.completion.name_source(doc) }}
  First piece: {{ passages[0].lines[0] }}
  Second piece:
