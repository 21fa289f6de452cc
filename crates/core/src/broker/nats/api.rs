//! Requests to JetStream's API, one at a time.

use std::time::SystemTime;

use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::{Bytes, BytesMut};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::{
    login::Connection,
    names::{self, API},
    state::{self, ApiError, ConsumerInfo, NO_CONSUMER, NO_MESSAGE, NO_STREAM, Queue, StreamInfo},
    wire::{self, Verb},
};
use crate::broker::BrokerError;

/// A connection of the driver's own, for everything but messages.
pub struct Api {
    pub connection: Connection,
    requests: u64,
}

/// A message, read from its stream with no consumer knowing.
pub struct Stored {
    pub subject: String,
    pub sequence: u64,
    pub headers: Vec<(String, String)>,
    pub body: Bytes,
    pub published: Option<SystemTime>,
}

impl Api {
    pub fn new(connection: Connection) -> Self {
        Self { connection, requests: 0 }
    }

    /// `None` if the stream, consumer or message is not there.
    pub async fn ask<T: DeserializeOwned>(
        &mut self,
        what: &str,
        request: Value,
    ) -> Result<Option<T>, BrokerError> {
        self.requests += 1;
        let (reply, mut out) =
            (format!("{}.{}", self.connection.inbox, self.requests), BytesMut::new());
        let body = if request.is_null() { String::new() } else { request.to_string() };
        wire::publish(&mut out, &format!("{API}.{what}"), &reply, body.as_bytes());
        self.connection.send(&out).await;
        loop {
            let op = self.connection.next().await?;
            if op.verb == Verb::Msg && op.address().subject == reply {
                return state::answer(&op)
                    .map(Some)
                    .or_else(|why| self.failure(why).map(|()| None));
            }
        }
    }

    fn failure(
        &self,
        ApiError { code, err_code, description }: ApiError,
    ) -> Result<(), BrokerError> {
        Err(match (code, err_code) {
            (_, NO_STREAM | NO_CONSUMER | NO_MESSAGE) => return Ok(()),
            (503, 0) if !self.connection.says("jetstream") => {
                BrokerError::Refused("the server runs without JetStream; start it with -js".into())
            }
            // The second is a cluster that has no leader yet.
            (503, 0 | 10008) => {
                BrokerError::Unreachable(format!("JetStream is away: {description}"))
            }
            _ => BrokerError::Refused(format!("JetStream said: {description}")),
        })
    }

    pub async fn tell(&mut self, what: &str, request: Value) -> Result<(), BrokerError> {
        self.ask::<serde::de::IgnoredAny>(what, request).await.map(drop)
    }

    /// Every page of a list, whose items are under `key`.
    pub async fn list<T: DeserializeOwned>(
        &mut self,
        what: &str,
        key: &str,
    ) -> Result<Vec<T>, BrokerError> {
        let mut all = Vec::new();
        while let Some(mut page) = self.ask::<Value>(what, json!({ "offset": all.len() })).await? {
            let items = page.get_mut(key).map(Value::take).unwrap_or_default();
            let items: Option<Vec<T>> = serde_json::from_value(items)
                .map_err(|_| BrokerError::Refused(format!("JetStream's {key} cannot be read")))?;
            let before = all.len();
            all.extend(items.into_iter().flatten());
            if all.len() == before || page["total"].as_u64() <= Some(all.len() as u64) {
                break;
            }
        }
        Ok(all)
    }

    pub async fn stream(&mut self, stream: &str) -> Result<Option<StreamInfo>, BrokerError> {
        self.ask(&format!("STREAM.INFO.{stream}"), Value::Null).await
    }

    pub async fn consumer(
        &mut self,
        stream: &str,
        name: &str,
    ) -> Result<Option<ConsumerInfo>, BrokerError> {
        self.ask(&format!("CONSUMER.INFO.{stream}.{name}"), Value::Null).await
    }

    pub async fn consumers(&mut self, stream: &str) -> Result<Vec<ConsumerInfo>, BrokerError> {
        self.list(&format!("CONSUMER.LIST.{stream}"), "consumers").await
    }

    /// Its consumer has the stream's name. A worker may have made another: a durable one is then
    /// preferred, and of equals the newest.
    pub async fn queue(&mut self, name: &str) -> Result<Option<Queue>, BrokerError> {
        let mut consumer = self.consumer(name, name).await?;
        let Some(stream) = self.stream(name).await? else { return Ok(None) };
        if consumer.is_none() && stream.state.consumer_count > 0 {
            let rank = |it: &ConsumerInfo| (it.config.durable_name.is_some(), it.created.clone());
            consumer = self.consumers(name).await?.into_iter().max_by_key(rank);
        }
        Ok(Some(Queue { stream, consumer }))
    }

    /// The name of the stream that stores this subject.
    pub async fn stream_of(&mut self, subject: &str) -> Result<Option<String>, BrokerError> {
        let found = self.ask::<Value>("STREAM.NAMES", json!({ "subject": subject })).await?;
        Ok(found.and_then(|it| names::stream(it["streams"][0].as_str()?).ok()))
    }

    /// The first message at or after this place.
    pub async fn stored(&mut self, stream: &str, from: u64) -> Result<Option<Stored>, BrokerError> {
        #[derive(Deserialize)]
        struct Found {
            message: Encoded,
        }
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Encoded {
            subject: String,
            seq: u64,
            hdrs: String,
            data: String,
            time: String,
        }
        let request = json!({ "seq": from.max(1), "next_by_subj": ">" });
        let found = self.ask(&format!("STREAM.MSG.GET.{stream}"), request).await?;
        let Some(Found { message }) = found else { return Ok(None) };
        let unreadable =
            || BrokerError::Refused("JetStream gave a message that cannot be read".into());
        let decoded = |text| BASE64_STANDARD.decode(text).map_err(|_| unreadable());
        if !(from..u64::MAX).contains(&message.seq) {
            return Err(unreadable());
        }
        Ok(Some(Stored {
            subject: message.subject,
            sequence: message.seq,
            headers: wire::read_headers(&decoded(message.hdrs)?),
            body: decoded(message.data)?.into(),
            published: humantime::parse_rfc3339(&message.time).ok(),
        }))
    }
}
