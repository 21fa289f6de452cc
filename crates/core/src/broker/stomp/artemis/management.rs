//! Artemis's management API, reached over STOMP so that the messaging port is enough.

use std::{collections::HashMap, sync::Arc, time::Duration};

use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::sync::Mutex;

use super::queues::Settings;
use crate::broker::{
    AckMode, BrokerError, Outgoing, Subscription,
    stomp::{
        Connector,
        dialect::Framing,
        rpc::Rpc,
        wire::{Headers, pair},
    },
};

const REQUESTS: &str = "activemq.management";
/// One address serves every client, since Artemis may keep it. Under this prefix it is never paged
/// or blocked.
pub const REPLIES: &str = "activemq.management.ackcheck";
/// How long after taking a request a broker may be silent before it is thought not to serve any.
const REPLY_PATIENCE: Duration = Duration::from_secs(3);

pub enum Failure {
    /// This user cannot manage this broker.
    Denied(String),
    Broker(BrokerError),
}

impl From<Failure> for BrokerError {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Broker(error) => error,
            Failure::Denied(why) => Self::Refused(format!(
                "this user cannot manage the broker, which takes the manage permission on \
                 {REQUESTS} and a temporary queue on {REPLIES}: {why}"
            )),
        }
    }
}

/// What a user who cannot manage the broker asks for is unknown.
pub fn or_unknown<T: Default>(answer: Result<T, Failure>) -> Result<T, BrokerError> {
    match answer {
        Err(Failure::Denied(_)) => Ok(T::default()),
        answer => Ok(answer?),
    }
}

pub struct Management {
    pub connector: Arc<Connector>,
    /// By address. They cost a request each, so a listing reads only those of new addresses.
    pub listed_settings: Mutex<HashMap<String, Settings>>,
    /// The kept connection, or why there will be none.
    kept: Mutex<Option<Result<Arc<Rpc>, String>>>,
}

impl Management {
    pub fn new(connector: Arc<Connector>) -> Self {
        Self { connector, listed_settings: Mutex::default(), kept: Mutex::new(None) }
    }

    pub async fn attribute<T: DeserializeOwned>(
        &self,
        resource: &str,
        name: &str,
    ) -> Result<T, Failure> {
        self.ask(request(resource, "_AMQ_Attribute", name, &[])).await
    }

    pub async fn invoke<T: DeserializeOwned>(
        &self,
        resource: &str,
        operation: &str,
        arguments: &[Value],
    ) -> Result<T, Failure> {
        self.ask(request(resource, "_AMQ_OperationName", operation, arguments)).await
    }

    /// For the operations whose result is JSON inside a string.
    pub async fn invoke_json<T: DeserializeOwned>(
        &self,
        resource: &str,
        operation: &str,
        arguments: &[Value],
    ) -> Result<T, Failure> {
        parse(self.invoke::<String>(resource, operation, arguments).await?.as_bytes())
    }

    async fn ask<T: DeserializeOwned>(&self, request: Outgoing) -> Result<T, Failure> {
        let (rpc, fresh) = self.connection().await?;
        let reply = match rpc.call(request.clone()).await {
            // A kept connection can be dead without knowing it yet. Every request is idempotent.
            Err(BrokerError::Unreachable(_)) if !fresh => {
                self.connection().await?.0.call(request).await
            }
            reply => reply,
        };
        let reply = reply.map_err(Failure::Broker)?;
        if reply.header("_AMQ_OperationSucceeded") == Some("true") {
            // An operation with no result has no body.
            let json = if reply.body.is_empty() { b"[null]" } else { &reply.body[..] };
            return parse(json).map(|(result,)| result);
        }
        let (why,): (String,) = parse(&reply.body).unwrap_or_else(|_| ("no reason given".into(),));
        Err(if is_denial(&why) {
            Failure::Denied(why)
        } else {
            Failure::Broker(BrokerError::Refused(why))
        })
    }

    /// The connection, and whether it was dialled just now.
    async fn connection(&self) -> Result<(Arc<Rpc>, bool), Failure> {
        let mut kept = self.kept.lock().await;
        match &*kept {
            Some(Ok(rpc)) if !rpc.is_broken() => return Ok((rpc.clone(), false)),
            Some(Err(why)) => return Err(Failure::Denied(why.clone())),
            _ => {}
        }
        match self.dial().await {
            Ok(rpc) => {
                *kept = Some(Ok(rpc.clone()));
                Ok((rpc, true))
            }
            // A broker that has served this user before is only starting or stopping.
            Err(BrokerError::Refused(why)) if kept.is_some() => {
                Err(Failure::Broker(BrokerError::Unreachable(why)))
            }
            Err(BrokerError::Refused(why)) => {
                *kept = Some(Err(why.clone()));
                Err(Failure::Denied(why))
            }
            Err(error) => Err(Failure::Broker(error)),
        }
    }

    async fn dial(&self) -> Result<Arc<Rpc>, BrokerError> {
        let prefix = format!("{:016x}-", fastrand::u64(..));
        let replies = Subscription {
            queue: REPLIES.into(),
            window: u32::MAX,
            body_bytes: 0,
            ack: AckMode::Auto,
            extends: true,
            selector: Some(("JMSCorrelationID".into(), prefix.clone())),
        };
        let rpc = Rpc::new(self.connector.subscribed(&Requests, replies).await?, prefix);
        let probe = || request("broker", "_AMQ_Attribute", "version", &[]);
        // A broker whose management address has another name takes requests and never replies.
        // Receipts show that it is running meanwhile, so that a pause is not taken for that.
        let silence = async {
            for _ in 0..2 {
                tokio::time::sleep(REPLY_PATIENCE / 2).await;
                rpc.post(probe()).await?;
            }
            tokio::time::sleep(REPLY_PATIENCE / 2).await;
            Err(BrokerError::Refused(format!("nothing answers at {REQUESTS}")))
        };
        tokio::select! {
            biased;
            reply = rpc.call(probe()) => reply.map(drop)?,
            refusal = silence => return refusal,
        }
        Ok(rpc)
    }
}

/// Artemis's codes for a missing permission.
fn is_denial(why: &str) -> bool {
    ["AMQ229032", "AMQ229213"].iter().any(|code| why.contains(code))
}

fn parse<T: DeserializeOwned>(json: &[u8]) -> Result<T, Failure> {
    serde_json::from_slice(json).map_err(|why| {
        let why = format!("Artemis's management reply was not understood: {why}");
        Failure::Broker(BrokerError::Refused(why))
    })
}

fn request(resource: &str, kind: &'static str, name: &str, arguments: &[Value]) -> Outgoing {
    Outgoing {
        queue: REQUESTS.into(),
        headers: vec![
            ("_AMQ_ResourceName".into(), resource.to_owned()),
            (kind.into(), name.to_owned()),
        ],
        body: Value::from(arguments).to_string().into(),
        persistent: false,
        is_text: true,
        key: None,
    }
}

struct Requests;

impl Framing for Requests {
    /// With a content-length the body would be bytes, and management reads only text.
    fn send(&self, message: &Outgoing) -> Headers {
        vec![pair("destination", &*message.queue), pair("reply-to", REPLIES)]
    }

    /// A multicast subscription has a temporary queue, which goes with the connection.
    fn subscribe(&self, replies: &Subscription) -> Result<Headers, String> {
        let mut headers =
            vec![pair("destination", &*replies.queue), pair("subscription-type", "MULTICAST")];
        let own = |(name, prefix): &(_, _)| pair("selector", format!("{name} LIKE '{prefix}%'"));
        headers.extend(replies.selector.as_ref().map(own));
        Ok(headers)
    }
}
