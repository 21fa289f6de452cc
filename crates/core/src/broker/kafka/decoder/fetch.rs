//! Fetches: the records that a client's library will hand to its application.

use std::{collections::HashMap, time::Duration};

use kafka_protocol::messages::{FetchRequest, FetchResponse};

use super::{KafkaDecoder, Request, Response, addresses::reroute};
use crate::{
    broker::{
        decoder::{Fact, GroupFact, Message, Role},
        kafka::records::{self, Budget},
    },
    model::link::FrameKind,
};

/// Nothing is negotiated: a client gives up on a silent broker after its own request timeout, which
/// by default is this or twice this.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);

/// The offset last asked for, by topic and partition. A fetch names only those that have changed.
pub type Positions = HashMap<String, HashMap<i32, i64>>;

impl KafkaDecoder {
    pub(super) fn fetching(
        &mut self,
        request: &Request,
        facts: &mut Vec<Fact>,
    ) -> Result<(), String> {
        for topic in request.read::<FetchRequest>()?.topics {
            let log = self.topic(&topic.topic, topic.topic_id.as_u128())?;
            if !self.positions.contains_key(&log) {
                facts.push(Fact::Heartbeat(Some(REQUEST_TIMEOUT)));
                facts.push(Fact::Group(GroupFact::Reading { log: log.clone() }));
            }
            let asked = topic.partitions.iter().map(|it| (it.partition, it.fetch_offset));
            self.positions.entry(log).or_default().extend(asked);
        }
        Ok(())
    }

    pub(super) fn fetched(&mut self, response: &mut Response) -> Result<(), String> {
        let (mut body, mut budget) = (response.read::<FetchResponse>()?, Budget::default());
        for topic in &body.responses {
            for data in topic
                .partitions
                .iter()
                .filter(|it| it.records.as_ref().is_some_and(|it| !it.is_empty()))
            {
                response.frame.role = Role::Data(FrameKind::Deliveries);
                if !self.watch {
                    continue;
                }
                let log = self.topic(&topic.topic, topic.topic_id.as_u128())?;
                let from = self.positions.get(&log).and_then(|it| it.get(&data.partition_index));
                let (records, _) =
                    records::fetched(data, from.copied().unwrap_or(0).max(0), &mut budget)?;
                let records = records.iter().map(|record| {
                    let (headers, body) = record.contents();
                    (record.offset as u64, Message { headers, body })
                });
                let (partition, records) = (data.partition_index as u32, records.collect());
                response.frame.facts.push(Fact::Group(GroupFact::Fetched {
                    log,
                    partition,
                    records,
                }));
            }
        }
        reroute!(self, response, body.node_endpoints)
    }
}
