"""The models that argeval adds to `lm_eval --model`."""

MODELS = {
    "openai-chat": "harness_ext.models.openai_chat:OpenAIChat",
    "baseline-random": "harness_ext.models.baselines:RandomBaseline",
    "baseline-majority": "harness_ext.models.baselines:MajorityBaseline",
    "baseline-oracle": "harness_ext.models.baselines:OracleBaseline",
    "baseline-human": "harness_ext.models.human:HumanBaseline",
    "baseline-trained": "harness_ext.models.supervised:TrainedBaseline",
    "baseline-mlmc": "harness_ext.models.supervised:MlmcBaseline",
    "baseline-mrc-ape": "harness_ext.models.supervised:MrcApeBaseline",
}
