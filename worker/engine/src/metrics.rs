//! The worker's Prometheus metrics. No label has an unbounded set of values.

use std::sync::LazyLock;

use prometheus::{
    GaugeVec, Histogram, IntCounter, IntCounterVec, IntGauge, IntGaugeVec, exponential_buckets,
    register_gauge_vec, register_histogram, register_int_counter, register_int_counter_vec,
    register_int_gauge, register_int_gauge_vec,
};

pub(crate) struct Metrics {
    pub loaded_rows: IntCounter,
    pub loaded_bytes: IntCounter,
    pub applied_changes: IntCounter,
    pub skipped_rows: IntCounterVec,
    pub upserted_rows: IntCounter,
    pub duplicate_rows: IntCounter,
    pub cut_values: IntCounter,
    pub batch_seconds: Histogram,
    pub replayed_batches: IntCounter,
    pub lag_seconds: GaugeVec,
    pub retained_log_bytes: IntGauge,
    pub spill_bytes: IntGauge,
    pub tables: IntGaugeVec,
    pub stalled: IntGauge,
    pub errors: IntCounterVec,
}

pub(crate) static METRICS: LazyLock<Metrics> =
    LazyLock::new(|| register().expect("the metrics have valid and distinct names"));

fn register() -> prometheus::Result<Metrics> {
    Ok(Metrics {
        loaded_rows: register_int_counter!("tailrace_loaded_rows_total", "Rows read by full loads.")?,
        loaded_bytes: register_int_counter!("tailrace_loaded_bytes_total", "Bytes read by full loads.")?,
        applied_changes: register_int_counter!("tailrace_applied_changes_total", "Source changes applied.")?,
        skipped_rows: register_int_counter_vec!(
            "tailrace_skipped_rows_total",
            "Rows that the error policy skipped.",
            &["action"]
        )?,
        upserted_rows: register_int_counter!(
            "tailrace_upserted_rows_total",
            "Conflicts that an upsert settled."
        )?,
        duplicate_rows: register_int_counter!(
            "tailrace_duplicate_rows_total",
            "Duplicates left out of loads."
        )?,
        cut_values: register_int_counter!("tailrace_cut_values_total", "Values cut to the limit.")?,
        batch_seconds: register_histogram!(
            "tailrace_batch_duration_seconds",
            "Time to write and commit a batch.",
            exponential_buckets(0.0005, 4.0, 9)?
        )?,
        replayed_batches: register_int_counter!(
            "tailrace_replayed_batches_total",
            "Batches replayed in source order."
        )?,
        lag_seconds: register_gauge_vec!(
            "tailrace_lag_seconds",
            "Delay of the latest transaction.",
            &["stage"]
        )?,
        retained_log_bytes: register_int_gauge!(
            "tailrace_retained_log_bytes",
            "Log that the source keeps for the task."
        )?,
        spill_bytes: register_int_gauge!("tailrace_spill_bytes", "Disk used by changes that wait.")?,
        tables: register_int_gauge_vec!("tailrace_tables", "Selected tables.", &["state"])?,
        stalled: register_int_gauge!("tailrace_stalled", "1 while the task or a table is stalled.")?,
        errors: register_int_counter_vec!(
            "tailrace_errors_total",
            "Faults that ended a session.",
            &["code"]
        )?,
    })
}
