//! The options of `init` that describe a message.

use std::{
    fs::File,
    io::{IsTerminal, Read, Write, stderr, stdin},
    path::{Path, PathBuf},
};

use super::Failure;
use crate::{
    cli::{progress, run::assignment},
    discover::{
        outline::{Body, RouteOutline},
        sample::{self, Sample},
    },
    scenario::template,
};

const MAX_SAMPLE_BYTES: u64 = 256 << 10;
/// More fields than this are not listed.
const MAX_LISTED: usize = 20;
const CONTENT_TYPE: &str = "content-type";

#[derive(clap::Args)]
#[command(next_help_heading = "The sample message [default: JSON with an `id`]")]
pub struct MessageArgs {
    /// A file with the body of one of your messages
    #[arg(long, value_name = "FILE", group = "body", requires = "worker")]
    message: Option<PathBuf>,
    /// The name of a Celery task, such as tasks.charge
    #[arg(long, value_name = "TASK", groups = ["body", "task"], requires = "worker")]
    celery: Option<String>,
    /// The name of a Dramatiq actor
    #[arg(long, value_name = "ACTOR", groups = ["body", "task"], requires = "worker")]
    dramatiq: Option<String>,
    /// The task's arguments, as a JSON array [default: one id]
    #[arg(long, value_name = "JSON", requires = "task")]
    args: Option<String>,
    /// The task's keyword arguments, as a JSON object
    #[arg(long, value_name = "JSON", requires = "task")]
    kwargs: Option<String>,
    /// The field that tells one message from another, such as order.id or args.0
    #[arg(long, value_name = "PATH", requires = "body")]
    id_field: Option<String>,
    /// A header that the worker needs
    #[arg(long, value_name = "NAME=VALUE", value_parser = assignment, requires = "worker")]
    header: Vec<(String, String)>,
}

impl MessageArgs {
    pub fn is_task(&self) -> bool {
        self.celery.is_some() || self.dramatiq.is_some()
    }

    pub fn apply(&self, route: &mut RouteOutline) -> Result<(), Failure> {
        route.headers.clone_from(&self.header);
        let tasks = [("celery", &self.celery), ("dramatiq", &self.dramatiq)];
        if let Some((preset, Some(task))) = tasks.into_iter().find(|(_, task)| task.is_some()) {
            let [args, kwargs] = self.arguments()?;
            route.body = Some(Body::Task { preset, task: task.clone(), args, kwargs });
        } else if let Some(file) = &self.message {
            let body = self.body(&read(file)?)?;
            let is_json = Sample::parse(&template::fill(&body, |_| "1".into())).is_some();
            if is_json && route.headers.iter().all(|(name, _)| name != CONTENT_TYPE) {
                route.headers.push((CONTENT_TYPE.into(), "application/json".into()));
            }
            route.body = Some(Body::Template(body));
        }
        Ok(())
    }

    fn body(&self, text: &str) -> Result<String, Failure> {
        let body = match Sample::parse(text) {
            _ if sample::is_template(text) => Some(text.to_owned()),
            Some(sample) => self.marked(sample)?.text(""),
            None if text.starts_with(['{', '[']) => {
                let why = serde_json::from_str::<serde_json::Value>(text).err();
                let why = why.map(|it| it.to_string()).unwrap_or_default();
                return Err(Failure::usage(format!("the sample is not valid JSON: {why}")));
            }
            None => sample::template_of_text(text),
        };
        body.ok_or_else(|| {
            Failure::usage(
                "the sample is not JSON, so write {{uuid}} or {{number}} where its id goes",
            )
        })
    }

    fn arguments(&self) -> Result<[Option<String>; 2], Failure> {
        let given = [("args", &self.args), ("kwargs", &self.kwargs)];
        let fields =
            given.iter().filter_map(|(name, text)| Some(format!("\"{name}\": {}", text.as_ref()?)));
        let text = format!("{{{}}}", Vec::from_iter(fields).join(", "));
        // What is not JSON is refused with the scenario.
        match Sample::parse(&text).filter(|_| text != "{}" && !sample::is_template(&text)) {
            Some(sample) => self.marked(sample).map(|it| [it.text("/args"), it.text("/kwargs")]),
            None => Ok([self.args.clone(), self.kwargs.clone()]),
        }
    }

    fn marked(&self, mut sample: Sample) -> Result<Sample, Failure> {
        let field = match (&self.id_field, &sample.candidates()[..]) {
            (Some(field), _) | (None, [field]) => field.clone(),
            (None, []) => {
                return Err(Failure::usage("the sample has no text or whole number to be its id"));
            }
            (None, several) => ask(&several[..several.len().min(MAX_LISTED)])?,
        };
        sample.mark(&field).map_err(|fields| {
            let fields = fields[..fields.len().min(MAX_LISTED)].join(", ");
            Failure::usage(format!("the sample has no field {field}; it has {fields}"))
        })?;
        progress(&format!("each message gets an id of its own in {field}"));
        Ok(sample)
    }
}

fn read(file: &Path) -> Result<String, Failure> {
    let (name, mut bytes) = (file.display(), Vec::new());
    let read =
        File::open(file).and_then(|it| it.take(MAX_SAMPLE_BYTES + 1).read_to_end(&mut bytes));
    if read.map_err(|why| Failure::usage(format!("cannot read {name}: {why}")))? as u64
        > MAX_SAMPLE_BYTES
    {
        return Err(Failure::usage(format!("{name} is larger than the limit of 256 KiB")));
    }
    let text = String::from_utf8(bytes).map_err(|_| {
        Failure::usage(format!("{name} is not text, which a message's body must be"))
    })?;
    Ok(text.trim_start_matches('\u{feff}').trim().to_owned())
}

fn ask(fields: &[String]) -> Result<String, Failure> {
    let unanswered = || {
        let fields = fields.join(", ");
        Failure::usage(format!(
            "which field tells one message from another? Give --id-field with one of: {fields}"
        ))
    };
    if !stdin().is_terminal() || !stderr().is_terminal() {
        return Err(unanswered());
    }
    progress("Which field tells one message from another?");
    (1..).zip(fields).for_each(|(number, field)| progress(&format!("  {number}  {field}")));
    write!(stderr(), "Its number or path [1]: ")?;
    let answer = stdin().lines().next().ok_or_else(unanswered)??;
    let answer = Some(answer.trim()).filter(|it| !it.is_empty()).unwrap_or("1");
    let numbered = answer.parse::<usize>().ok().and_then(|it| fields.get(it.checked_sub(1)?));
    Ok(numbered.map_or(answer, String::as_str).to_owned())
}
