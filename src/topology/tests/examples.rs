//! Snapshots of the operations that each manifest in `examples/` causes on an empty broker.

use std::{fs, path::Path};

use serde_json::Value;

use super::*;
use crate::api::{dead_letter_policy::DeadLetterPolicy, delay_queue::DelayQueue};

#[test]
fn each_example_builds_the_recorded_topology() {
    let mut paths: Vec<_> = fs::read_dir("examples")
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .collect();
    paths.retain(|path| {
        path.extension()
            .is_some_and(|extension| extension == "yaml")
    });
    assert!(!paths.is_empty());
    for path in paths {
        let operations: String = list_example_operations(&path)
            .iter()
            .map(format_operation)
            .collect();
        insta::assert_snapshot!(path.file_stem().unwrap().to_str().unwrap(), operations);
    }
}

fn list_example_operations(path: &Path) -> Vec<Operation> {
    let mut fixture = PlannerFixture::with_major_version(4);
    fixture.declare_queue("webhooks");
    let mut operations = Vec::new();
    for document in
        serde_saphyr::from_multiple::<Value>(&fs::read_to_string(path).unwrap()).unwrap()
    {
        let plan = if document["kind"] == "DelayQueue" {
            let spec = serde_json::from_value::<DelayQueue>(document).unwrap().spec;
            fixture.reconcile_once(&spec.validate().unwrap(), Active)
        } else {
            let spec = serde_json::from_value::<DeadLetterPolicy>(document)
                .unwrap()
                .spec;
            fixture.plan_retries(
                &spec.queues[0].0,
                &spec.parse_retry_delays().unwrap(),
                spec.delivery_limit,
                Active,
            )
        };
        operations.extend(plan.iter_operations().cloned());
    }
    operations
}

fn format_operation(operation: &Operation) -> String {
    match operation.format_settings() {
        Some(settings) => format!("{operation}\n    {settings}\n"),
        None => format!("{operation}\n"),
    }
}
