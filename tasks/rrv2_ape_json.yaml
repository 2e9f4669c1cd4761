task: rrv2_ape_json
include: rrv2_ape_indices.yaml
tag: [rrv2_ape, rrv2_text]
description: |
  {{ instructions.ape.describe(role) }}
  {{ views.numbered.describe() }}
  {{ answers.ape_json.describe() }}
  {% if not schema %}{{ instructions.ape.when_empty() }}
  {% endif %}{{ frame.markers.describe(has_exemplars, bare=schema) }}
doc_to_target: |
  {{ answers.ape_json.write(doc, answer) or "none" }}
  {{ "|end response|" if not schema }}
filter_list:
  - name: none
    filter:
      - function: !function harness_ext.tasks.scoring.Read
        parser: !function harness_ext.metrics.parsers.ape_json
# Sent with each request under --metadata '{"schema": true}'.
response_format:
  type: json_schema
  json_schema:
    name: pairs
    strict: true
    schema:
      type: object
      required: [pairs]
      additionalProperties: false
      properties:
        pairs:
          type: array
          items:
            type: object
            required: [review, reply]
            additionalProperties: false
            properties:
              review: {type: array, items: {type: integer}}
              reply: {type: array, items: {type: integer}}
