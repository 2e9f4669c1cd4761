task: rrv2_am_json
include: rrv2_am_indices.yaml
tag: [rrv2_am, rrv2_text]
description: |
  {{ instructions.am.describe(role) }}
  {{ views.numbered.describe() }}
  {{ answers.am_json.describe() }}
  {% if not schema %}{{ instructions.am.when_empty() }}
  {% endif %}{{ frame.markers.describe(has_exemplars, bare=schema) }}
doc_to_target: |
  {{ answers.am_json.write(doc, answer) or "none" }}
  {{ "|end response|" if not schema }}
filter_list:
  - name: none
    filter:
      - function: !function harness_ext.tasks.scoring.Read
        parser: !function harness_ext.metrics.parsers.am_json
# Sent with each request under --metadata '{"schema": true}'.
response_format:
  type: json_schema
  json_schema:
    name: arguments
    strict: true
    schema:
      type: object
      required: [arguments]
      additionalProperties: false
      properties:
        arguments:
          type: array
          items: {type: array, items: {type: integer}}
