# Example alert rules for Prometheus. The levels are starting points: set them by a quiet week's figures.
# The rolling figures cover --window rows, which should hold some fifty cases of the rare class.
# They are over whole cohorts, so with --default-label they are up to a timeout old. The report ratio is not.
groups:
  - name: streambnc-labels
    rules:
      - alert: WorseThanClassFrequencies
        expr: streambnc_rolling_log_loss > 1.1 * streambnc_rolling_majority_log_loss and streambnc_rolling_rows >= 500
        for: 10m
        annotations:
          summary: "The model does worse than ignoring the features: wrong labels, or a drift."
      - alert: CheckpointsHeldBack
        expr: streambnc_versions_holding == 1
        for: 5m
        annotations:
          summary: "The guard keeps new checkpoints from being served. Run `streambnc versions`."
      - alert: LabelShareJumped
        expr: streambnc_class_true_share > 3 * avg_over_time(streambnc_class_true_share[1d] offset 1h) + 0.01
        for: 10m
        annotations:
          summary: "{{ $labels.class }} is three times as common among the labels as it was."
      - alert: RareClassRankedWorse
        expr: streambnc_rolling_pr_auc < 0.5 * avg_over_time(streambnc_rolling_pr_auc[1d] offset 1h)
        for: 30m
        annotations:
          summary: "The PR area has halved."
      - alert: Miscalibrated
        expr: (streambnc_rolling_calibration_ratio > 2 or streambnc_rolling_calibration_ratio < 0.5) and streambnc_rolling_rows >= 500
        for: 30m
        annotations:
          summary: "The probabilities promise over twice, or under half, the cases that come."
      - alert: ReportsJumped
        expr: streambnc_join_report_ratio > 1.6
        for: 30m
        annotations:
          summary: "Far more events are reported than usual: a new attack, or wrong labels."
      - alert: ReportsDriedUp
        expr: streambnc_join_report_ratio < 0.5
        for: 30m
        annotations:
          summary: "Under half the usual reports come. Events will be learned with the default label."
      - alert: LabelsStopped
        expr: increase(streambnc_join_joined_total[6h]) == 0 and increase(streambnc_join_events_total[6h]) > 0
        for: 30m
        annotations:
          summary: "Events come, and no label meets one. Each will time out."
      - alert: LabelsComeTooLate
        expr: increase(streambnc_join_late_labels_total[1d]) > 0.05 * increase(streambnc_join_labels_total[1d])
        for: 30m
        annotations:
          summary: "Over one label in twenty comes after --label-timeout."
  - name: streambnc-predictions
    rules:
      - alert: PredictedShareJumped
        expr: streambnc_class_predicted_share > 3 * avg_over_time(streambnc_class_predicted_share[1d] offset 1h) + 0.01
        for: 10m
        annotations:
          summary: "{{ $labels.class }} is predicted three times as often as it was."
      - alert: FeatureWentMissing
        expr: streambnc_feature_missing_share - streambnc_feature_learned_missing_share > 0.2
        for: 10m
        annotations:
          summary: "{{ $labels.feature }} is missing far more often than in the learned rows."
      - alert: FeatureUnseen
        expr: streambnc_feature_unseen_share > 0.2
        for: 30m
        annotations:
          summary: "{{ $labels.feature }} often has values that the model has not seen."
      - alert: FeatureShifted
        expr: streambnc_feature_shift > 0.25
        for: 30m
        annotations:
          summary: "{{ $labels.feature }} is spread otherwise than in the learned rows."
      # A learner saves every few seconds while labels come. Leave out the models that are meant to stay as they are.
      - alert: ModelNotRenewed
        expr: streambnc_model_age_seconds > 6 * 3600
        for: 10m
        annotations:
          summary: "{{ $labels.model }} was saved over six hours ago. Its learner is dead, idle or held back."
      - alert: ModelFileUnreadable
        expr: increase(streambnc_reload_failures_total[15m]) > 0
        annotations:
          summary: "A newer model file could not be used, so the one before still answers."
      - alert: RequestsFail
        expr: rate(streambnc_requests_total{status=~"5.."}[5m]) > 0
        for: 5m
        annotations:
          summary: "{{ $labels.route }} answers with {{ $labels.status }}. See /health."
