task: rrv2_ape_two_stage
include: rrv2_ape_match.yaml
tag: []
inputs: !function harness_ext.inputs.PredictedArguments
