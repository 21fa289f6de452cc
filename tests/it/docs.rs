//! The manual says what the product does.

use std::{
    fs,
    path::{Path, PathBuf},
};

use ackcheck::{
    explain::Kind,
    model::metric::Metric,
    scenario::{self, Inputs, Source},
};
use regex::Regex;

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

fn pages() -> Vec<(PathBuf, String)> {
    let docs = fs::read_dir(root().join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let paths = docs.filter(|path| path.extension().is_some_and(|it| it == "md"));
    let read = |path| (fs::read_to_string(&path).map(|text| (path, text))).unwrap();
    paths.chain([root().join("README.md")]).map(read).collect()
}

fn page(name: &str) -> String {
    fs::read_to_string(root().join(name)).unwrap()
}

/// A whole scenario around a part of one. `None` for YAML that is no scenario at all.
fn completed(part: &str) -> Option<String> {
    let under = |indent: &str| part.replace('\n', &format!("\n{indent}"));
    let keys = match part.split(':').next()? {
        "name" => return Some(part.to_owned()),
        "routes" => part.to_owned(),
        "broker" | "invariants" | "producer" => format!("{part}routes: {{ work: {{}} }}"),
        "message" => format!("routes:\n work:\n  worker: w\n  {}", under("  ")),
        "stub" => format!("routes:\n work:\n  worker:\n   command: w\n   {}", under("   ")),
        "- run" | "gate" => return None,
        other => panic!("a block that starts with `{other}` is not validated"),
    };
    Some(format!("name: part\n{keys}\nsteps: [publish: {{ to: work, count: 50 }}, drain]"))
}

#[test]
fn every_scenario_in_the_docs_is_valid() {
    let folder = tempfile::tempdir().unwrap();
    for named in ["our-broker.xml", "docker-compose.yml"] {
        fs::write(folder.path().join(named), "").unwrap();
    }
    let block = Regex::new(r"(?s)```yaml\n(.*?)```").unwrap();
    let mut found = 0;
    for (path, text) in pages() {
        for text in block.captures_iter(&text).filter_map(|example| completed(&example[1])) {
            let (name, folder) = (path.display().to_string(), Some(folder.path().to_owned()));
            let source = Source { name, text, folder };
            let plan = scenario::load(&source, &Inputs::default()).unwrap();
            if plan.info.incident.is_some() {
                scenario::load(&source, &Inputs { fixed: true, ..Inputs::default() }).unwrap();
            }
            found += 1;
        }
    }
    assert!(found >= 3);
}

#[test]
fn every_link_leads_to_a_file() {
    let link = Regex::new(r"\]\(([^)#:]+)[)#]").unwrap();
    for (path, text) in pages() {
        for target in link.captures_iter(&text) {
            let target = path.parent().unwrap().join(&target[1]);
            assert!(target.exists(), "{} links to {}", path.display(), target.display());
        }
    }
}

#[test]
fn every_metric_cause_incident_and_module_is_described() {
    let numbers = page("docs/numbers.md");
    for metric in Metric::ALL {
        assert!(numbers.contains(metric.name()), "{}", metric.name());
    }
    let explain = page("docs/explain.md");
    for kind in Kind::ALL {
        let name = serde_json::to_string(kind).unwrap().replace('"', "`");
        assert!(explain.contains(&name), "{name}");
    }
    let incidents = page("docs/incidents.md");
    for source in Source::shipped().unwrap() {
        let name = source.name.strip_prefix("incidents/").unwrap_or_default();
        assert!(incidents.contains(name), "{name}");
    }
    let architecture = page("docs/architecture.md");
    for (name, path) in crate::purity::modules() {
        assert!(!path.is_dir() || architecture.contains(&format!("`{name}/`")), "{name}");
    }
}
