//! Reads a pod's status.

use serde_json::Value;

use crate::model::shard::Shard;

/// While a container waits for one of these, it is on its way.
const STARTING: [&str; 2] = ["ContainerCreating", "PodInitializing"];

pub struct Pod(pub Value);

impl Pod {
    pub fn name(&self) -> &str {
        self.0["metadata"]["name"].as_str().unwrap_or_default()
    }

    pub fn is_of(&self, shard: Shard) -> bool {
        let index = &self.0["metadata"]["annotations"]["batch.kubernetes.io/job-completion-index"];
        index.as_str().and_then(|index| index.parse().ok()) == Some(shard.index)
    }

    /// A mesh may have added containers of its own.
    fn state(&self) -> &Value {
        let mut containers = self.0["status"]["containerStatuses"].as_array().into_iter().flatten();
        containers.find(|it| it["name"] == "shard").map_or(&Value::Null, |it| &it["state"])
    }

    fn condition(&self, kind: &str, status: &str) -> Option<&Value> {
        let mut all = self.0["status"]["conditions"].as_array()?.iter();
        all.find(|it| it["type"] == kind && it["status"] == status)
    }

    pub fn is_running(&self) -> bool {
        self.state()["running"].is_object()
    }

    /// Why no node has it yet. That may pass: a cluster can grow.
    pub fn why_unscheduled(&self) -> Option<String> {
        self.condition("PodScheduled", "False")
            .map(|it| format!("pod {}: {}", self.name(), why(it)))
    }

    /// Why its shard will not run, or no longer does.
    pub fn trouble(&self) -> Option<String> {
        let (waiting, ended) = (&self.state()["waiting"], &self.state()["terminated"]);
        let what = if let Some(disruption) = self.condition("DisruptionTarget", "True") {
            format!("was evicted: {}", why(disruption))
        } else if self.0["metadata"]["deletionTimestamp"].is_string() {
            "was deleted".to_owned()
        } else if ended.is_object() {
            // Its message is the end of its log, of which the status lines say nothing.
            let said = ended["message"].as_str().into_iter().flat_map(str::lines);
            let said = said.rev().find(|line| !line.trim_end().ends_with('}'));
            let (code, reason) = (&ended["exitCode"], ended["reason"].as_str().unwrap_or("Error"));
            let said = said.map_or(String::new(), |line| format!(": {line}"));
            format!("ended with exit code {code} ({reason}){said}")
        } else if self.0["status"]["phase"] == "Failed" {
            format!("failed: {}", why(&self.0["status"]))
        } else if waiting["reason"].as_str().is_some_and(|reason| !STARTING.contains(&reason)) {
            format!("cannot start: {}", why(waiting))
        } else {
            return None;
        };
        Some(format!("pod {} {what}", self.name()))
    }
}

fn why(state: &Value) -> String {
    Vec::from_iter(["reason", "message"].iter().filter_map(|key| state[key].as_str())).join(": ")
}
