task: sample_labels_json
include: sample_labels_names.yaml
description: |
  {{ instructions.labels.describe() }}
  {{ views.numbered.describe() }}
  {{ instructions.labels.define() }}
  {{ answers.label_json.describe() }}
  {{ frame.markers.describe(has_exemplars, bare=schema, allows_empty=false) }}
doc_to_target: |
  {{ answers.label_json.write(doc, answer) }}
  {{ "|end response|" if not schema }}
filter_list:
  - name: none
    filter:
      - function: !function harness_ext.tasks.scoring.Read
        parser: !function harness_ext.metrics.parsers.label_json
# Sent with each request under --metadata '{"schema": true}'.
response_format:
  type: json_schema
  json_schema:
    name: labels
    strict: true
    schema:
      type: object
      required: [labels]
      additionalProperties: false
      properties:
        labels:
          type: array
          items:
            type: object
            required: [line, label]
            additionalProperties: false
            properties: {line: {type: integer}, label: {type: string}}
