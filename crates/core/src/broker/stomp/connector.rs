//! Opening links, and learning the dialect from the first greeting.

use std::{sync::OnceLock, time::Duration};

use async_trait::async_trait;
use bytes::BytesMut;

use super::{
    dialect::{self, Dialect, Framing},
    handshake::{exchange, handshake},
    session::StompSession,
    wire::{self, Headers, pair},
};
use crate::broker::{
    AckMode, BrokerError, Capabilities, Command, Connect, ConnectOptions, Endpoint, Link,
    LinkEvent, Subscription,
    pump::Greeted,
    transport::{Dialer, Stream},
};

const HOUSEKEEPING_HEARTBEAT: Duration = Duration::from_secs(15);

pub struct Connector {
    dialer: Dialer,
    dialect: OnceLock<&'static dyn Dialect>,
}

impl Connector {
    pub fn new(endpoint: &Endpoint) -> Self {
        Self { dialer: Dialer::new(endpoint), dialect: OnceLock::new() }
    }

    pub fn endpoint(&self) -> &Endpoint {
        self.dialer.endpoint()
    }

    pub fn known_dialect(&self) -> Option<&'static dyn Dialect> {
        self.dialect.get().copied()
    }

    /// Asks the broker, unless it has already said.
    pub async fn dialect(&self) -> Result<&'static dyn Dialect, BrokerError> {
        if let Some(dialect) = self.known_dialect() {
            return Ok(dialect);
        }
        let (greeted, dialect) = self.greet(&housekeeping()).await?;
        close(link(greeted, dialect, &housekeeping())).await?;
        Ok(dialect)
    }

    /// Makes a queue on a broker that makes one for whoever subscribes, and takes nothing from it.
    pub async fn create_by_subscribing(&self, queue: &str) -> Result<(), BrokerError> {
        let nothing = Subscription {
            queue: queue.into(),
            window: 1,
            body_bytes: 0,
            ack: AckMode::Individual,
            extends: true,
            selector: Some(("ackcheck_matches".into(), "nothing".into())),
        };
        close(self.subscribed(self.dialect().await?, nothing).await?).await
    }

    /// Sends frames that no command stands for on a connection of their own, and waits until the
    /// broker has taken them all.
    pub async fn perform(&self, frames: Vec<(&str, Headers)>) -> Result<(), BrokerError> {
        let mut script = BytesMut::new();
        for (verb, headers) in
            frames.into_iter().chain([("DISCONNECT", vec![pair("receipt", "0")])])
        {
            wire::encode(verb, headers, Vec::new(), &mut script);
        }
        let Greeted { mut stream, mut input, .. } = self.greet(&housekeeping()).await?.0;
        let answer = exchange(&mut stream, &script, &mut input).await?;
        match answer.command.as_str() {
            "RECEIPT" => Ok(()),
            _ => Err(BrokerError::Refused(wire::complaint(&answer))),
        }
    }

    /// A link for the driver's own use, once its subscription is live.
    pub async fn subscribed(
        &self,
        framing: &'static dyn Framing,
        subscription: Subscription,
    ) -> Result<Link, BrokerError> {
        let mut link = link(self.greet(&housekeeping()).await?.0, framing, &housekeeping());
        link.send(Command::Subscribe(subscription, 0));
        loop {
            match link.events.recv().await {
                Some(LinkEvent::Done(_)) => return Ok(link),
                Some(LinkEvent::Refused(_, why)) => return Err(BrokerError::Refused(why)),
                Some(LinkEvent::Closed(Err(why))) => return Err(BrokerError::Unreachable(why)),
                Some(_) => {}
                None => return Err(ended()),
            }
        }
    }

    async fn greet(
        &self,
        options: &ConnectOptions,
    ) -> Result<(Greeted, &'static dyn Dialect), BrokerError> {
        let endpoint = self.dialer.endpoint();
        let greeted =
            self.dialer.dial(options.via, |stream| handshake(stream, endpoint, options)).await?;
        let dialect = self.learn(&greeted);
        Ok((greeted, dialect))
    }

    fn learn(&self, greeted: &Greeted) -> &'static dyn Dialect {
        *self.dialect.get_or_init(|| dialect::of(&greeted.server.product))
    }
}

#[async_trait]
impl Connect for Connector {
    fn capabilities(&self) -> Capabilities {
        self.known_dialect().unwrap_or_else(|| dialect::of("")).capabilities()
    }

    async fn connect(&self, options: &ConnectOptions) -> Result<Link, BrokerError> {
        let (greeted, dialect) = self.greet(options).await?;
        Ok(link(greeted, dialect, options))
    }

    async fn connect_over(
        &self,
        stream: Stream,
        options: &ConnectOptions,
    ) -> Result<Link, BrokerError> {
        let greeted = handshake(stream, self.endpoint(), options).await?;
        let dialect = self.learn(&greeted);
        Ok(link(greeted, dialect, options))
    }
}

fn link(greeted: Greeted, framing: &'static dyn Framing, options: &ConnectOptions) -> Link {
    greeted.into_link(|events| StompSession::new(framing, options.itemised, events))
}

async fn close(mut link: Link) -> Result<(), BrokerError> {
    link.send(Command::Close);
    while let Some(event) = link.events.recv().await {
        if let LinkEvent::Closed(outcome) = event {
            return outcome.map_err(BrokerError::Unreachable);
        }
    }
    Err(ended())
}

fn ended() -> BrokerError {
    BrokerError::Unreachable("the link ended".into())
}

fn housekeeping() -> ConnectOptions {
    ConnectOptions::direct("ackcheck-admin", HOUSEKEEPING_HEARTBEAT)
}
