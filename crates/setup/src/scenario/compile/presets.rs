//! Turns a framework's task into the body and headers that its workers expect.

use std::time::SystemTime;

use serde_json::Value;

use super::workers::check_message;
use crate::scenario::{
    At, Plan, Problem,
    spec::{Message, Task},
    template,
};

const DEFAULT_ARGS: &str = r#"["{{uuid}}"]"#;
const JSON: (&str, &str) = ("content-type", "application/json");

pub fn expand(plan: &mut Plan) -> Result<(), Problem> {
    let has_producer = plan.producer.command.is_some();
    for (route, info) in plan.routes.iter_mut().zip(&plan.info.routes) {
        let Some(message) = &mut route.message else { continue };
        let (body, headers) = match &message.value {
            Message { celery: None, dramatiq: None, .. } => continue,
            Message { celery: Some(task), dramatiq: None, body: None, .. } => celery(task)?,
            Message { celery: None, dramatiq: Some(task), body: None, .. } => {
                dramatiq(task, &info.queue)?
            }
            _ => return Err(message.problem("give only one of `body`, `celery` and `dramatiq`")),
        };
        let (place, message) = (message.place, &mut message.value);
        let at = |value: &str| At { value: value.to_owned(), place };
        message.body = Some(at(&body));
        for (name, value) in headers {
            if message.headers.0.iter().all(|(own, _)| own.value != name) {
                message.headers.0.push((at(name), at(&value)));
            }
        }
        route.message.iter().try_for_each(|message| check_message(message, route, has_producer))?;
    }
    Ok(())
}

type Envelope = (String, Vec<(&'static str, String)>);

/// Version 2 of Celery's task protocol: arguments, keyword arguments, and no workflow.
fn celery(task: &Task) -> Result<Envelope, Problem> {
    let [args, kwargs] = arguments(task)?;
    let headers = [
        ("lang", "py"),
        ("task", &task.task),
        ("id", "{{uuid}}"),
        ("correlation-id", "{{uuid}}"),
        ("content-encoding", "utf-8"),
        JSON,
    ];
    Ok((format!("[{args}, {kwargs}, {{}}]"), headers.map(|(name, it)| (name, it.into())).into()))
}

/// An actor publishes its retries to the queue that the message names, and judges `max_age` by its
/// timestamp.
fn dramatiq(task: &Task, queue: &str) -> Result<Envelope, Problem> {
    let [args, kwargs] = arguments(task)?;
    let [queue, actor] = [queue, &task.task].map(Value::from);
    let now_ms = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis();
    let fields = [
        format!(r#""queue_name": {queue}, "actor_name": {actor}"#),
        format!(r#""args": {args}, "kwargs": {kwargs}, "options": {{}}"#),
        format!(r#""message_id": "{{{{uuid}}}}", "message_timestamp": {now_ms}"#),
    ];
    Ok((format!("{{{}}}", fields.join(", ")), vec![(JSON.0, JSON.1.into())]))
}

fn arguments(Task { args, kwargs, .. }: &Task) -> Result<[&str; 2], Problem> {
    type Fits = fn(&Value) -> bool;
    let shapes: [(_, Fits, _); 2] = [
        (args, Value::is_array, r#"a JSON array in quotes, such as '["{{uuid}}", 5]'"#),
        (kwargs, Value::is_object, r#"a JSON object in quotes, such as '{"order": "{{uuid}}"}'"#),
    ];
    for (text, fits, wanted) in shapes {
        let Some(text) = text else { continue };
        let filled = template::fill(text, |_| "1".to_owned());
        if !serde_json::from_str(&filled).is_ok_and(|it| fits(&it)) {
            return Err(text.problem(format!("expected {wanted}")));
        }
    }
    let absent = if kwargs.is_some() { "[]" } else { DEFAULT_ARGS };
    Ok([args.as_ref().map_or(absent, |it| it), kwargs.as_ref().map_or("{}", |it| it)])
}

#[cfg(test)]
mod tests {
    use crate::scenario::{Inputs, Source, load};

    fn expanded(message: &str) -> Result<(String, Vec<String>), String> {
        let route = format!("{{ queue: {{ name: 'e\"' }}, worker: w, message: {message} }}");
        let text = format!("name: a\nroutes: {{ work: {route} }}\nsteps: [gate]");
        let plan = load(&Source { name: "a".into(), text, folder: None }, &Inputs::default())?;
        let message = plan.routes[0].message.as_ref().unwrap();
        let headers = message.headers.0.iter().map(|(name, it)| format!("{}={}", **name, **it));
        Ok((message.body.clone().unwrap().value, headers.collect()))
    }

    #[test]
    fn a_task_becomes_its_frameworks_envelope() {
        let (body, headers) = expanded("{ celery: pay, headers: { lang: go } }").unwrap();
        assert_eq!(body, r#"[["{{uuid}}"], {}, {}]"#);
        assert_eq!(headers[..3], ["lang=go", "task=pay", "id={{uuid}}"]);

        let (body, _) =
            expanded(r#"{ dramatiq: { task: pay, kwargs: '{"n": {{number}}}' } }"#).unwrap();
        let start = r#"{"queue_name": "e\"", "actor_name": "pay", "args": [], "kwargs": {"n": {{number}}},"#;
        assert!(body.starts_with(start), "{body}");
    }

    #[test]
    fn a_task_that_no_worker_could_read_is_refused() {
        let mistakes = [
            ("{ celery: a, dramatiq: a }", "only one of"),
            ("{ celery: a, body: '{{id}}' }", "only one of"),
            ("{ celery: { task: a, args: '{}' } }", "a JSON array"),
            ("{ celery: { task: a, kwargs: '{' } }", "a JSON object"),
            ("{ celery: { task: a, args: '[{{nmber}}]' } }", "nmber"),
        ];
        for (message, cause) in mistakes {
            assert!(expanded(message).unwrap_err().contains(cause), "{message}");
        }
    }
}
