//! Literal frames, through a real decoder, to the events that they come to.

mod amqp;
mod group;
mod hold;
mod pulsar;
mod redis;
mod stomp;

use std::sync::{Arc, Mutex};

use super::*;
use crate::{
    broker::{
        Protocol,
        decoder::{Decoder, Frame, Side, testing},
    },
    check::story::{self, Story},
    model::{envelope::Stamp, event::Record, run::RunInfo},
};

const RUN: &str = "run1";

/// One replica of the first route, whose three messages have been accepted.
struct Bench {
    protocol: &'static Protocol,
    story: Arc<Mutex<Story>>,
    observer: Observer<Mutex<Story>>,
    decoders: BTreeMap<LinkId, Box<dyn Decoder>>,
    /// Where frames go: the newest connection, unless a test says otherwise.
    link: LinkId,
    told: usize,
}

impl Bench {
    fn sink(protocol: &'static Protocol) -> Self {
        Self::new(protocol, story::sink(3), Visibility::Publishes)
    }

    /// Each message has one child.
    fn fanout(protocol: &'static Protocol) -> Self {
        Self::new(protocol, story::fanout(3, 1), Visibility::Publishes)
    }

    fn new(protocol: &'static Protocol, info: RunInfo, visibility: Visibility) -> Self {
        let fanout = info.routes[0].fanout;
        let story = story::begin(info, "ack_lag 1s; start idle; send w1..3");
        let lineage = story.ledger().lineage.clone();
        let route = ObservedRoute {
            id: 0,
            run: RUN.into(),
            input: "in".into(),
            output: "out".into(),
            to_input: "in".into(),
            to_output: "out".into(),
            names: crate::broker::ClientNames { group: None, dead_queue: Some("dead".into()) },
            dead_letters: None,
            lease: Lease::Connection,
            fanout,
            visibility,
            result_pattern: None,
            ids: Arc::new(Ids::new(RUN, lineage.clone())),
            lineage,
            refusal: Failure::Permanent,
            index: Mutex::default(),
            probe: Mutex::default(),
        };
        let story = Arc::new(Mutex::new(story));
        let client = Client::Worker { route: 0, replica: 1 };
        let mut observer = Observer::new(Arc::new(route), client, story.clone());
        observer.started();
        let mut bench =
            Self { protocol, story, observer, decoders: BTreeMap::new(), link: 0, told: 0 };
        bench.connect();
        bench.events();
        bench
    }

    fn connect(&mut self) -> LinkId {
        let mut decoder = (self.protocol.decoder)(true);
        decoder.prove_acks();
        self.link = self.observer.connected();
        self.decoders.insert(self.link, decoder);
        self.link
    }

    fn end(&mut self, ending: Ending) {
        self.observer.disconnected(self.link, ending);
    }

    fn decode(&mut self, from: Side, bytes: impl Into<Vec<u8>>) -> Vec<Frame> {
        let decoder = self.decoders.get_mut(&self.link).unwrap();
        testing::decode(&mut **decoder, &[(from, bytes.into())], &[usize::MAX]).unwrap()
    }

    /// Gives the bytes that the other side gets, less any labels.
    fn pass(&mut self, frames: Vec<Frame>) -> Vec<u8> {
        for fact in frames.iter().flat_map(|frame| &frame.facts) {
            self.observer.see(self.link, fact);
        }
        frames.into_iter().flat_map(|frame| frame.bytes).collect()
    }

    fn client(&mut self, bytes: impl Into<Vec<u8>>) -> Vec<u8> {
        let frames = self.decode(Side::Client, bytes);
        self.pass(frames)
    }

    fn broker(&mut self, bytes: impl Into<Vec<u8>>) -> Vec<u8> {
        let frames = self.decode(Side::Broker, bytes);
        self.pass(frames)
    }

    fn tell(&self, script: &str) {
        self.story.lock().unwrap().tell(script);
    }

    /// Those since the last call, as in "acked w1, disconnected closed".
    fn events(&mut self) -> String {
        let story = self.story.lock().unwrap();
        assert_eq!(story.judge.damage, None);
        let describe = |Record(_, event): &Record| {
            let stored = serde_json::to_value(event).unwrap();
            let name =
                stored.as_object().and_then(|it| it.keys().next().cloned()).unwrap_or_default();
            match (event, event.message()) {
                (Event::Disconnected { end: LinkEnd::Closed, .. }, _) => "closed".to_owned(),
                (Event::Disconnected { .. }, _) => "broken".to_owned(),
                (_, Some(message)) => format!("{name} {}", story.ledger().lineage.name(message)),
                _ => name,
            }
        };
        let first = std::mem::replace(&mut self.told, story.records.len());
        Vec::from_iter(story.records[first..].iter().map(describe)).join(", ")
    }

    fn is_absent(&self) -> bool {
        self.story.lock().unwrap().ledger().absent_workers().contains(&self.observer.client)
    }
}

/// The headers of the first copy of `wNUMBER`, whose body is empty.
fn stamped(number: u32) -> Headers {
    Stamp { message: number - 1, copy: 0 }.headers(RUN, b"")
}
