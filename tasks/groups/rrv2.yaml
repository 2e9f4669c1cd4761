group: rrv2
task: [rrv2_am_indices, rrv2_ape_indices]
aggregate_metric_list:
  - {metric: f1, aggregation: mean, weight_by_size: false}
metadata:
  version: 3
