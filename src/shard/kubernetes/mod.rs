//! Shards as the pods of one Indexed Job. Kubernetes schedules them, and `kubectl` reaches them.

mod kubectl;
mod manifest;
mod pod;

use std::{
    cell::{OnceCell, RefCell},
    fs::{self, File},
    path::Path,
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use futures_util::future::try_join_all;
pub use manifest::{ASSIGNMENT_FILE, Manifests};
use serde_json::{Value, json};
use tokio::{
    process::Command,
    time::{Instant, sleep, timeout},
};

use self::{
    kubectl::{Kubectl, complaint},
    manifest::{LEASE_SECONDS, RUN_FOLDER, RUN_LABEL},
    pod::Pod,
};
use super::{Assignment, Engine};
use crate::{history, host::Progress, model::shard::Shard};

const POLL: Duration = Duration::from_millis(500);
/// For nodes to be added and the image to be pulled.
const START_PATIENCE: Duration = Duration::from_secs(300);
/// For the Job's controller to make the pods, before its complaints are believed.
const CREATE_PATIENCE: Duration = Duration::from_secs(5);
/// For a node to report how a pod ended.
const STATUS_PATIENCE: Duration = Duration::from_secs(10);
const COLLECT_PATIENCE: Duration = Duration::from_secs(30 * 60);
const RENEW_EVERY: Duration = Duration::from_secs(LEASE_SECONDS / 5);

/// Each is asked for first, so that no Job is made which could not be followed or removed.
const PERMISSIONS: [(&str, &str, &str); 9] = [
    ("create", "jobs.batch", ""),
    ("patch", "jobs.batch", ""),
    ("delete", "jobs.batch", ""),
    ("create", "secrets", ""),
    ("delete", "secrets", ""),
    ("get", "pods", ""),
    ("list", "pods", ""),
    ("create", "pods", "attach"),
    ("create", "pods", "exec"),
];

pub struct Kubernetes {
    kubectl: Kubectl,
    manifests: Manifests,
    run_id: String,
    shards: u32,
    /// When the Job was asked for. From then on it may exist.
    created: OnceCell<Instant>,
    /// The name of each shard's pod, once all are running.
    pods: RefCell<Vec<String>>,
}

impl Kubernetes {
    /// The error is for a cluster that cannot be reached, or that refuses a permission.
    pub async fn reach(assignment: Assignment, image: &str) -> Result<Self> {
        let (kubectl, shards) = (Kubectl::current().await, assignment.shards);
        let refusals = PERMISSIONS.map(async |(verb, resource, part)| {
            let (resource, group) = resource.split_once('.').unwrap_or((resource, ""));
            let name = [resource, part].join("/").trim_end_matches('/').to_owned();
            let (full, part) = (format!("{resource}.{group}"), format!("--subresource={part}"));
            let asked = ["auth", "can-i", verb, full.trim_end_matches('.'), &part];
            match kubectl.run(&asked, None).await {
                // A plain no comes with no complaint.
                Err(why) if why.to_string().is_empty() => Ok(Some(format!("{verb} {name}"))),
                answer => answer.map(|_| None).context("cannot reach Kubernetes"),
            }
        });
        let refused = Vec::from_iter(try_join_all(refusals).await?.into_iter().flatten());
        ensure!(
            refused.is_empty(),
            "Kubernetes refuses you the permission to {} in this namespace",
            refused.join(", ")
        );
        let run_id = assignment.run_id().to_owned();
        let manifests = Manifests::new(assignment, image)?;
        Ok(Self {
            kubectl,
            manifests,
            run_id,
            shards,
            created: OnceCell::new(),
            pods: <_>::default(),
        })
    }

    async fn create(&self, manifest: &Value) -> Result<Value> {
        let created = self.kubectl.json(&["create", "--filename=-"], Some(manifest)).await;
        created.with_context(|| {
            format!("cannot create the {}", manifest["kind"].as_str().unwrap_or(""))
        })
    }

    async fn list(&self, kind: &str, selector: &str) -> Result<Vec<Value>> {
        let mut list = self.kubectl.json(&["get", kind, selector], None).await?;
        Ok(serde_json::from_value(list["items"].take())?)
    }

    async fn list_pods(&self) -> Result<Vec<Pod>> {
        let selector = format!("--selector={RUN_LABEL}={}", self.manifests.name);
        let pods = self.list("pods", &selector).await.context("cannot list the Job's pods")?;
        Ok(pods.into_iter().map(Pod).collect())
    }

    /// A quota or an admission policy shows only in the Job's events, which not everyone may read.
    async fn why_no_pods(&self) -> Option<String> {
        let name = &self.manifests.name;
        let selector = format!("--field-selector=involvedObject.name={name},reason=FailedCreate");
        Some(self.list("events", &selector).await.ok()?.pop()?["message"].as_str()?.to_owned())
    }

    async fn await_pods(&self, progress: Progress<'_>) -> Result<Vec<String>> {
        let (began, mut said) = (Instant::now(), String::new());
        loop {
            let pods = self.list_pods().await?;
            if let Some(why) = pods.iter().find_map(Pod::trouble) {
                bail!(why);
            }
            let running = Shard::all(self.shards).filter_map(|shard| {
                Some(
                    pods.iter().find(|pod| pod.is_of(shard) && pod.is_running())?.name().to_owned(),
                )
            });
            let running = Vec::from_iter(running);
            if running.len() == self.shards as usize {
                return Ok(running);
            }
            if pods.len() < self.shards as usize
                && began.elapsed() > CREATE_PATIENCE
                && let Some(why) = self.why_no_pods().await
            {
                bail!("the Job cannot make its pods: {why}");
            }
            let mut state = format!("{} of {} pods are running", running.len(), self.shards);
            state.extend(pods.iter().find_map(Pod::why_unscheduled).map(|why| format!("; {why}")));
            ensure!(began.elapsed() < START_PATIENCE, "after {START_PATIENCE:?}, {state}");
            if state != said {
                progress(&state);
                said = state;
            }
            sleep(POLL).await;
        }
    }

    async fn renew(&self, created: Instant) -> Result<()> {
        let deadline = created.elapsed().as_secs() + LEASE_SECONDS;
        let patch = json!({ "spec": { "activeDeadlineSeconds": deadline } }).to_string();
        let arguments = ["patch", "job", &self.manifests.name, "--type=merge", "--patch", &patch];
        self.kubectl.run(&arguments, None).await.map(drop)
    }

    fn pod(&self, shard: Shard) -> String {
        self.pods.borrow()[shard.index as usize].clone()
    }
}

impl Engine for Kubernetes {
    async fn start(&self, progress: Progress<'_>) -> Result<Vec<Command>> {
        let Manifests { name, job, secret } = &self.manifests;
        self.created.get_or_init(Instant::now);
        let job = &self.create(job).await?["metadata"];
        // The Job comes first, so that the Secret never exists without an owner to expire with.
        let mut secret = secret.clone();
        secret["metadata"]["ownerReferences"] =
            json!([{ "apiVersion": "batch/v1", "kind": "Job", "name": name, "uid": job["uid"] }]);
        self.create(&secret).await?;
        let namespace = job["namespace"].as_str().unwrap_or_default();
        progress(&format!("created the Job {name} in the namespace {namespace}"));
        let pods = self.await_pods(progress).await?;
        let attach = |pod: &String| {
            self.kubectl.command(&["attach", pod, "--container=shard", "--stdin", "--quiet"])
        };
        let commands = pods.iter().map(attach).collect();
        self.pods.replace(pods);
        Ok(commands)
    }

    fn assignment(&self) -> Option<&Assignment> {
        None
    }

    async fn sustain(&self) -> anyhow::Error {
        let mut renewed = Instant::now();
        loop {
            sleep(RENEW_EVERY).await;
            let Some(&created) = self.created.get() else { continue };
            match self.renew(created).await {
                Ok(()) => renewed = Instant::now(),
                // A control plane may be away for a moment.
                Err(_) if renewed.elapsed() < 3 * RENEW_EVERY => {}
                Err(why) => return why.context("cannot put off the Job's deadline"),
            }
        }
    }

    async fn why_gone(&self, shard: Shard) -> Option<String> {
        let name = self.pod(shard);
        let reported = async {
            loop {
                let pods = self.list_pods().await.ok()?;
                let Some(pod) = pods.iter().find(|pod| pod.name() == name) else {
                    return Some(format!("pod {name} was deleted"));
                };
                match pod.trouble() {
                    None => sleep(POLL).await,
                    why => return why,
                }
            }
        };
        let why = timeout(STATUS_PATIENCE, reported).await.ok().flatten();
        let why = why.unwrap_or_else(|| format!("the connection to pod {name} was lost"));
        let queues = format!("ackcheck.{}.*", shard.run_id(&self.run_id));
        Some(format!("{why}. It may have left its queues, {queues}, on the broker"))
    }

    async fn collect(&self, shard: Shard, folder: &Path) -> Result<()> {
        let (pod, file) = (self.pod(shard), format!("{RUN_FOLDER}/{}", history::FILE_NAME));
        fs::create_dir_all(folder)?;
        let path = folder.join(history::FILE_NAME);
        let mut cat =
            self.kubectl.command(&["exec", &pod, "--container=shard", "--", "cat", &file]);
        let child = cat.stdout(File::create(&path)?).spawn()?;
        let output = timeout(COLLECT_PATIENCE, child.wait_with_output()).await??;
        if !output.status.success() {
            fs::remove_file(&path)?;
            bail!(complaint(&output.stderr));
        }
        Ok(())
    }

    async fn remove(&self) -> Result<()> {
        if self.created.get().is_none() {
            return Ok(());
        }
        let both = ["delete", "job,secret", &self.manifests.name];
        let options = ["--ignore-not-found", "--wait=false"];
        let removed = self.kubectl.run(&[&both[..], &options].concat(), None).await;
        removed.map(drop).with_context(|| {
            let by_hand = self.kubectl.spelled(&both);
            format!("cannot remove the Job; it will expire, or `{by_hand}` removes it now")
        })
    }
}
