//! Requests about queues and exchanges, over a connection that is kept between calls.

use std::{
    sync::Mutex,
    time::{Duration, Instant},
};

use amq_protocol::protocol::{
    AMQPClass,
    channel::{AMQPMethod as Channel, CloseOk},
};
use tokio::time::timeout;

use super::wire::{Wire, open_channel};
use crate::{
    broker::{BrokerError, ConnectOptions, transport::Dialer},
    sync::lock,
};

const CHANNEL: u16 = 1;
const NOT_FOUND: u16 = 404;
/// The connection has no heart-beats, so a firewall may forget an idle one without a word.
const MAX_IDLE: Duration = Duration::from_secs(20);
const KEPT_PATIENCE: Duration = Duration::from_secs(10);

/// The connection is taken out while in use, so that a call that is given up takes it along.
#[derive(Default)]
pub struct Control {
    kept: Mutex<Option<(Wire, Instant)>>,
    /// What the broker called itself when it was last dialled.
    pub product: Mutex<String>,
}

impl Control {
    /// Makes a request that is safe to repeat. `None` means that what it names is missing.
    pub async fn request(
        &self,
        dialer: &Dialer,
        request: AMQPClass,
    ) -> Result<Option<AMQPClass>, BrokerError> {
        let kept = lock(&self.kept).take().filter(|(_, used)| used.elapsed() < MAX_IDLE);
        if let Some((mut wire, _)) = kept
            // Otherwise its node may have restarted or frozen since the last call.
            && let Ok(Ok(answer)) = timeout(KEPT_PATIENCE, wire.ask(CHANNEL, request.clone())).await
        {
            return self.conclude(wire, answer).await;
        }
        let options = ConnectOptions::direct("ackcheck", Duration::ZERO);
        let mut wire = Wire::open(dialer, &options).await?;
        lock(&self.product).clone_from(&wire.server().product);
        wire.ask(CHANNEL, open_channel()).await?;
        let answer = wire.ask(CHANNEL, request).await?;
        self.conclude(wire, answer).await
    }

    async fn conclude(
        &self,
        mut wire: Wire,
        answer: AMQPClass,
    ) -> Result<Option<AMQPClass>, BrokerError> {
        let outcome = match answer {
            AMQPClass::Queue(_) | AMQPClass::Exchange(_) => Ok(Some(answer)),
            // A refusal closes the channel, and leaves the connection usable.
            AMQPClass::Channel(Channel::Close(close)) => {
                wire.tell(CHANNEL, AMQPClass::Channel(Channel::CloseOk(CloseOk {}))).await?;
                wire.ask(CHANNEL, open_channel()).await?;
                match close.reply_code {
                    NOT_FOUND => Ok(None),
                    _ => Err(BrokerError::Refused(close.reply_text.into())),
                }
            }
            _ => return Err(BrokerError::Unreachable("the broker answered out of turn".into())),
        };
        *lock(&self.kept) = Some((wire, Instant::now()));
        outcome
    }
}
