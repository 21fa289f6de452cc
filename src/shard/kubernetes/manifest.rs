//! The Job and its Secret.

use std::{fs, path::PathBuf};

use anyhow::{Context, Result};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Map, Value, json};

use crate::shard::Assignment;

pub const ASSIGNMENT_FILE: &str = "assignment.json";
pub const RUN_LABEL: &str = "app.kubernetes.io/instance";
/// Where a pod's shard writes.
pub const RUN_FOLDER: &str = "/var/lib/ackcheck/run";
/// The Job's deadline is kept this far ahead, so it passes soon after the command is killed.
pub const LEASE_SECONDS: u64 = 300;
/// Long enough to read why a pod ended.
const KEPT_SECONDS: u64 = 20;

pub struct Manifests {
    /// Of both.
    pub name: String,
    pub job: Value,
    pub secret: Value,
}

impl Manifests {
    pub fn new(mut assignment: Assignment, image: &str) -> Result<Self> {
        let name = format!("ackcheck-{}", assignment.run_id());
        let mut data = Map::new();
        for (number, file) in assignment.files().enumerate() {
            let pem = fs::read(&file).with_context(|| format!("cannot read {}", file.display()))?;
            let key = format!("{number}.pem");
            *file = PathBuf::from(&key);
            data.insert(key, BASE64_STANDARD.encode(pem).into());
        }
        assignment.forget_folder();
        let json = serde_json::to_vec(&assignment)?;
        data.insert(ASSIGNMENT_FILE.into(), BASE64_STANDARD.encode(json).into());
        let labels = json!({ "app.kubernetes.io/name": "ackcheck", RUN_LABEL: name });
        let metadata = json!({ "name": name, "labels": labels });
        let job = json!({
            "apiVersion": "batch/v1",
            "kind": "Job",
            "metadata": metadata,
            "spec": {
                "completionMode": "Indexed",
                "completions": assignment.shards,
                "parallelism": assignment.shards,
                // A shard that began again would have forgotten its messages.
                "backoffLimit": 0,
                "activeDeadlineSeconds": LEASE_SECONDS,
                "ttlSecondsAfterFinished": KEPT_SECONDS,
                "template": { "metadata": { "labels": labels }, "spec": pod(&name, image) },
            },
        });
        let secret = json!({
            "apiVersion": "v1", "kind": "Secret", "metadata": metadata, "immutable": true, "data": data,
        });
        Ok(Self { name, job, secret })
    }

    /// Both as one list, with the Secret's values hidden.
    pub fn shown(mut self) -> Value {
        let data = self.secret["data"].as_object_mut();
        data.into_iter().flat_map(Map::values_mut).for_each(|value| *value = "***".into());
        json!({ "apiVersion": "v1", "kind": "List", "items": [self.job, self.secret] })
    }
}

/// It meets the `restricted` Pod Security Standard.
fn pod(secret: &str, image: &str) -> Value {
    json!({
        "restartPolicy": "Never",
        "automountServiceAccountToken": false,
        "enableServiceLinks": false,
        "securityContext": { "runAsNonRoot": true, "seccompProfile": { "type": "RuntimeDefault" } },
        "containers": [{
            "name": "shard",
            "image": image,
            "command": ["ackcheck", "shard", "--secret", "/etc/ackcheck", RUN_FOLDER],
            "env": [{ "name": "XDG_CACHE_HOME", "value": "/var/lib/ackcheck" }],
            // When the command goes, so does the shard's input, and that stops it.
            "stdin": true,
            "stdinOnce": true,
            "terminationMessagePolicy": "FallbackToLogsOnError",
            "resources": { "requests": { "cpu": "500m", "memory": "128Mi" } },
            "securityContext": {
                "allowPrivilegeEscalation": false,
                "capabilities": { "drop": ["ALL"] },
            },
            "volumeMounts": [
                { "name": "secret", "mountPath": "/etc/ackcheck", "readOnly": true },
                { "name": "state", "mountPath": "/var/lib/ackcheck" },
            ],
        }],
        "volumes": [
            { "name": "secret", "secret": { "secretName": secret } },
            { "name": "state", "emptyDir": {} },
        ],
    })
}
