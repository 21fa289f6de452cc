//! The audit of a broker that cannot say where a queue ends: a marker is published behind its
//! messages, and they are taken until it comes back.

use tokio::time::timeout;

use super::{
    AckMode, BrokerError, Claims, Command, Connect, ConnectOptions, LinkEvent, Outgoing, PATIENCE,
    Scan, Settlement, Subscription,
};
use crate::model::envelope::{MARKER_HEADER, RUN_HEADER};

const WINDOW: u32 = 1000;

/// [`Audit::read`](super::Audit::read), for a queue that delivers in the order of publishing.
pub async fn read(
    broker: &dyn Connect,
    scan: &Scan,
    claims: Claims<'_>,
) -> Result<(), BrokerError> {
    let Scan { queue, run, shared, body_bytes } = scan;
    let silent = |what| BrokerError::Unreachable(format!("{what} within {PATIENCE:?}"));
    let options = ConnectOptions::direct(format!("ackcheck {run} audit"), PATIENCE);
    let connected = timeout(PATIENCE, broker.connect(&options)).await;
    let mut link = connected.map_err(|_| silent("the broker did not answer"))??;
    let nonce = format!("{:x}", fastrand::u64(..));
    let subscription = Subscription {
        queue: queue.clone(),
        window: WINDOW,
        body_bytes: *body_bytes,
        ack: AckMode::Individual,
        extends: true,
        selector: shared.then(|| (RUN_HEADER.to_owned(), run.clone())),
    };
    link.send(Command::Subscribe(subscription, 0));
    link.send(Command::Publish(marker(run, queue, &nonce), Some(1)));
    let mut reached_end = false;
    loop {
        let event = timeout(PATIENCE, link.events.recv()).await.ok().flatten();
        match event.ok_or_else(|| silent("the audit's marker did not come back"))? {
            // It came after the goodbye, so it goes back to the queue for the next pass.
            LinkEvent::Delivery(_) if reached_end => {}
            LinkEvent::Delivery(incoming) => {
                let is_ours = incoming.header(RUN_HEADER) == Some(run);
                match incoming.header(MARKER_HEADER).filter(|_| is_ours) {
                    Some(seen) => reached_end = seen == nonce,
                    None if claims(&incoming) => {}
                    None => continue,
                }
                link.send(Command::Settle(incoming.tag, Settlement::Ack, None));
                if reached_end {
                    link.send(Command::Close);
                }
            }
            LinkEvent::Closed(Ok(())) if reached_end => return Ok(()),
            LinkEvent::Refused(_, why) => return Err(BrokerError::Refused(why)),
            LinkEvent::Closed(Err(why)) => return Err(BrokerError::Unreachable(why)),
            _ => {}
        }
    }
}

/// Tells its reader that it has read `queue` to the end. A link that publishes one delivers it
/// behind all that the queue held, on whichever partition.
pub fn marker(run: &str, queue: &str, nonce: &str) -> Outgoing {
    let headers = [(MARKER_HEADER, nonce), (RUN_HEADER, run)];
    Outgoing {
        queue: queue.into(),
        headers: headers.map(|(name, value)| (name.into(), value.to_owned())).into(),
        body: "{}".into(),
        // Some brokers let a message that is not persistent overtake those that are.
        persistent: true,
        is_text: false,
        key: None,
    }
}
