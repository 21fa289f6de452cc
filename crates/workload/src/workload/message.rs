//! Makes the run's messages, and recognises them when they come back.

use serde::de::IgnoredAny;

use super::Workload;
use crate::{
    broker::{
        Incoming, Outgoing,
        decoder::{Headers, Message},
    },
    ledger::{Arrival, EventSink},
    model::{
        envelope::{Label, MARKER_HEADER, RUN_HEADER, STAMP_HEADER, Stamp},
        forward::ForwardId,
        identity::{MessageId, RouteId},
    },
    scenario::{spec::MessageKind, template},
};

/// The least that the envelope's headers add to a message.
const ENVELOPE_BYTES: usize = 40;
const CONTENT_TYPE: &str = "content-type";

/// What a message from the broker is to the run.
pub enum Reading {
    Ours {
        stamp: Stamp,
        intact: bool,
    },
    /// A worker published it about this message, and it has not been read on a route.
    Forward(MessageId, ForwardId),
    /// It is the run's, and counts for nothing: an audit's marker, or a worker's news.
    Spent,
    Foreign,
}

impl Workload {
    pub(super) fn message(&self, stamp: Stamp, persistent: bool) -> Outgoing {
        let (id, route) = (stamp.message, self.lineage.route(stamp.message));
        let spec = &self.plan.routes[route];
        if spec.worker.is_some()
            && (self.lineage.parent(id).is_some() || self.plan.info.producer == Some(route))
            && let Some(specimen) = self.externals.specimen(route, id)
        {
            return self.replay(stamp, specimen);
        }
        let (body, own) = self.content(id);
        let mut headers = stamp.headers(&self.plan.info.id, &body);
        headers.extend(own);
        Outgoing {
            queue: self.destinations[route].clone(),
            headers,
            body: body.into(),
            persistent,
            is_text: self.is_text(id),
            key: self.key(id),
        }
    }

    /// Another copy of what a user's program published, whose format only that program knows.
    fn replay(&self, stamp: Stamp, Message { headers: own, body }: Message) -> Outgoing {
        let mut headers = stamp.headers(&self.plan.info.id, &body);
        // The tap reads a typed header as JSON, and it would go out as a string.
        let is_text = |value: &str| serde_json::from_str::<IgnoredAny>(value).is_err();
        let own = own.into_iter().filter(|(name, it)| {
            !name.starts_with(STAMP_HEADER) && is_text(it) && self.driver.takes_header(name, it)
        });
        headers.extend(own.map(|(name, value)| (name.into(), value)));
        let queue = self.queues[self.lineage.route(stamp.message)].clone();
        let (is_text, key) = (self.is_text(stamp.message), self.key(stamp.message));
        Outgoing { queue, headers, body, persistent: true, is_text, key }
    }

    fn is_text(&self, message: MessageId) -> bool {
        let spec = &self.plan.routes[self.lineage.route(message)];
        let kind = spec.message.as_ref().and_then(|message| message.kind);
        kind.map_or(spec.worker.is_some(), |kind| kind == MessageKind::Text)
    }

    /// The body and the headers that the scenario gives a message.
    pub(super) fn content(&self, id: MessageId) -> (Vec<u8>, Headers) {
        let spec = &self.plan.routes[self.lineage.route(id)];
        let template = spec.message.as_ref().and_then(|message| message.body.as_ref());
        let body = template.map_or_else(|| self.default_body(id), |it| self.fill_padded(it, id));
        let own = spec.message.iter().flat_map(|message| &message.headers.0);
        let mut headers: Headers =
            own.map(|(name, value)| (name.value.clone().into(), self.fill(value, id, 0))).collect();
        if spec.worker.is_some()
            && template.is_none()
            && headers.iter().all(|it| it.0 != CONTENT_TYPE)
        {
            headers.push((CONTENT_TYPE.into(), "application/json".to_owned()));
        }
        (body, headers)
    }

    fn key(&self, message: MessageId) -> Option<String> {
        self.lineage.key(message).map(|key| format!("k{key}"))
    }

    /// JSON with an `id`, padded to the size that its `publish` step asks for.
    fn default_body(&self, message: MessageId) -> Vec<u8> {
        const END: &str = "\"}";
        let size = self.payload_bytes(message);
        let mut text = String::with_capacity(size);
        text.extend(["{\"id\":\"", &self.plan.info.id, "/"]);
        self.lineage.write_name(message, &mut text);
        text.push_str("\",");
        if let children @ 1.. = self.lineage.children(message).len() {
            text += &format!("\"children\":{children},");
        }
        text.push_str("\"pad\":\"");
        let mut body = text.into_bytes();
        body.resize(size.saturating_sub(END.len()).max(body.len()), b'.');
        body.extend_from_slice(END.as_bytes());
        body
    }

    fn fill_padded(&self, text: &str, message: MessageId) -> Vec<u8> {
        let room = self.payload_bytes(message).saturating_sub(self.fill(text, message, 0).len());
        let pads = template::names(text).filter(|name| *name == "pad").count();
        self.fill(text, message, room.checked_div(pads).unwrap_or(0)).into_bytes()
    }

    pub(super) fn fill(&self, text: &str, message: MessageId, pad: usize) -> String {
        let value = |name: &str| match name {
            "id" => self.ids.id(message),
            "uuid" => self.ids.uuid(message),
            "number" => self.ids.number(message),
            "key" => self.key(message).unwrap_or_default(),
            "children" => self.lineage.children(message).len().to_string(),
            _ => ".".repeat(pad),
        };
        template::fill(text, value).into_owned()
    }

    pub(super) fn payload_bytes(&self, message: MessageId) -> usize {
        self.plan.payloads[self.lineage.batch(message)]
    }

    /// The smallest message of the open phase, so that a window in bytes admits no more than asked.
    pub fn smallest_message_bytes(&self) -> usize {
        let phase = self.recorder.read(|ledger| ledger.closed.len());
        let batches = self.plan.info.batches.iter().zip(&self.plan.payloads);
        let sizes = batches.filter(|(batch, _)| batch.phase == phase).map(|(_, size)| *size);
        sizes.min().unwrap_or(0) + ENVELOPE_BYTES
    }

    /// `route` is the one whose queue it came from, if any.
    pub fn read(&self, incoming: &Incoming, route: Option<RouteId>) -> Reading {
        if incoming.header(RUN_HEADER) != Some(&self.plan.info.id) {
            return Reading::Foreign;
        }
        let label = incoming.header(STAMP_HEADER).and_then(|it| Label::read(it, &incoming.body));
        match (label.filter(|(label, _)| label.message() < self.lineage.total()), route) {
            (Some((Label::Copy(stamp), intact)), _) => Reading::Ours { stamp, intact },
            (Some((Label::Forward(message, id), _)), None) => Reading::Forward(message, id),
            (Some((Label::Forward(message, id), intact)), Some(route)) => {
                match self.recorder.arrived(message, id, route) {
                    Arrival::Known(stamp) | Arrival::New(stamp) => Reading::Ours { stamp, intact },
                    Arrival::Untracked | Arrival::Misplaced(_) => Reading::Spent,
                }
            }
            (None, _) => {
                incoming.header(MARKER_HEADER).map_or(Reading::Foreign, |_| Reading::Spent)
            }
        }
    }
}
