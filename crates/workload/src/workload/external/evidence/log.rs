//! The worker's output: the lines that are evidence, and what is fit to keep.

use std::{
    fs::File,
    io::{Read, Seek, SeekFrom},
    path::Path,
    sync::Arc,
};

use anyhow::Result;

use crate::{
    broker::Endpoint,
    host::Editor,
    scenario::{secret::Mask, spec::Evidence, template},
    workload::external::replica::ReplicaState,
};

const QUOTED_LINES: usize = 10;
const QUOTED_BYTES: u64 = 2000;

/// Counts the lines that are evidence, and hides the secrets that the worker may know, its
/// compose stack's included.
pub fn editor(
    replica: Arc<ReplicaState>,
    broker: &Endpoint,
    stack: Option<Mask>,
) -> Result<Editor> {
    let external = replica.external.clone();
    let evidence = match &*external.spec.evidence {
        Evidence::Log(pattern) => Some(template::log_pattern(pattern)?),
        _ => None,
    };
    let mask = external.plan.mask(broker);
    Ok(Box::new(move |lines| {
        if let Some(evidence) = &evidence {
            for whole in lines.split_inclusive(|byte| *byte == b'\n') {
                let line = whole.trim_ascii_end();
                let is_evidence = !line.is_empty() && evidence.is_match(line);
                let messages = if is_evidence { external.delivered_in(line) } else { Vec::new() };
                external.probe().logged(whole.len(), &messages, replica.client);
                if is_evidence {
                    // A process's log is read to its end before the next one starts.
                    let process = replica.observer().process();
                    external.witness(&messages, 0, process);
                }
            }
        }
        match &stack {
            Some(stack) => mask.bytes(&stack.bytes(lines)).into_owned().into(),
            None => mask.bytes(lines),
        }
    }))
}

/// The last lines of a log; none if it cannot be read.
pub fn tail(log: &Path) -> Vec<String> {
    let mut bytes = Vec::new();
    let _ = File::open(log).and_then(|mut file| {
        file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(QUOTED_BYTES)))?;
        file.take(QUOTED_BYTES).read_to_end(&mut bytes)
    });
    let text = String::from_utf8_lossy(&bytes);
    let lines: Vec<_> =
        text.lines().filter(|it| !it.trim().is_empty()).map(str::to_owned).collect();
    lines[lines.len().saturating_sub(QUOTED_LINES)..].to_vec()
}
