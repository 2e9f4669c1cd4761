task: rrv2_ape_match
include: rrv2_ape_indices.yaml
tag: [rrv2_ape, rrv2_text]
corpora: [rrv2, sample, custom]
description: |
  {{ instructions.ape.describe(role) }}
  {{ views.arguments.describe() }}
  {{ answers.ape_match.describe() }}
  {{ instructions.ape.when_empty() }}
  {{ frame.markers.describe(has_exemplars) }}
doc_to_text: |
  Review passage:
  {{ views.arguments.show(passages[0]) }}

  Reply passage:
  {{ views.arguments.show(passages[1]) }}

  Response:
  |begin response|
doc_to_target: |
  {{ answers.ape_match.write(doc, answer) or "none" }}
  |end response|
filter_list:
  - name: none
    filter:
      - function: !function harness_ext.tasks.scoring.Read
        parser: !function harness_ext.metrics.parsers.ape_match
inputs: !function harness_ext.inputs.GoldArguments
