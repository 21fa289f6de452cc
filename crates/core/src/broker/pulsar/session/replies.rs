//! Frames from the broker become events here. An error ends the link.

use super::{PulsarSession, Request, Sent};
use crate::broker::{
    LinkEvent,
    pulsar::{
        frame::Frame,
        proto::{self, LookupResponse, Op, PartitionsCounted},
    },
};

impl PulsarSession {
    pub(super) fn follow(&mut self, frame: Frame) -> Result<(), String> {
        match frame.op {
            Some(Op::Deliver(deliver)) => {
                if let Some(consumer) = &mut self.consumer {
                    consumer.receive(&deliver, frame.entry)?;
                }
            }
            Some(Op::SendReceipt(receipt)) => self.stored(receipt.sequence_id),
            Some(Op::SendError(error)) => {
                // After a storage error the message may be there all the same.
                if proto::is_transient(error.code) {
                    return Err(format!(
                        "the broker could not confirm a publish: {}",
                        error.message
                    ));
                }
                let sent = self.sends.remove(&error.sequence_id);
                self.events.refuse(sent.and_then(|sent| sent.token), error.message);
            }
            Some(Op::AckResponse(reply)) => match reply.code {
                None => self.succeeded(reply.request_id(), String::new()),
                Some(code) => self.failed(reply.request_id(), code, reply.message().into())?,
            },
            Some(Op::Success(reply)) => self.succeeded(reply.request_id, String::new()),
            Some(Op::ProducerSuccess(it)) => self.succeeded(it.request_id, it.producer_name),
            Some(Op::Failure(reply)) => self.failed(reply.request_id, reply.code, reply.message)?,
            Some(Op::PartitionsCounted(reply)) => self.counted(&reply)?,
            Some(Op::LookupResponse(reply)) => self.looked_up(&reply)?,
            Some(Op::Ping(())) => self.put(Op::Pong(())),
            Some(Op::CloseProducer(_) | Op::CloseConsumer(_)) => {
                return Err("the broker unloaded or deleted a topic that this link uses".into());
            }
            _ => {}
        }
        Ok(())
    }

    fn stored(&mut self, sequence_id: u64) {
        match self.sends.remove(&sequence_id) {
            Some(Sent { token, original: Some(position) }) => self.ack(position, true, token),
            Some(Sent { token: Some(token), .. }) => self.events.emit(LinkEvent::Done(token)),
            _ => {}
        }
    }

    fn answered(&mut self, id: u64) -> Option<Request> {
        let request = self.requests.remove(&id)?;
        self.awaited -= usize::from(!matches!(request, Request::Settle(_)));
        Some(request)
    }

    fn counted(&mut self, reply: &PartitionsCounted) -> Result<(), String> {
        if let Some(code) = reply.code {
            return self.failed(reply.request_id, code, reply.message().into());
        }
        if let Some(Request::Partitions(topic)) = self.answered(reply.request_id) {
            self.partition_counts.insert(topic, reply.partitions());
        }
        Ok(())
    }

    fn looked_up(&mut self, reply: &LookupResponse) -> Result<(), String> {
        let Some(Request::Lookup(op, op_id)) = self.answered(reply.request_id) else {
            return Ok(());
        };
        match reply.outcome() {
            proto::LOOKUP_CONNECT => {
                self.put(*op);
                Ok(())
            }
            proto::LOOKUP_REDIRECT => {
                let owner = reply.url.as_deref().unwrap_or(reply.tls_url());
                let why = format!("the topic belongs to {owner}; connect to that broker");
                self.failed(op_id, reply.code(), why)
            }
            _ => self.failed(op_id, reply.code(), reply.message().into()),
        }
    }

    fn succeeded(&mut self, id: u64, producer_name: String) {
        match self.answered(id) {
            Some(Request::Producer(queue)) => {
                let producer = self.producers.get_mut(&queue).into_iter();
                let mut partitions = producer.flat_map(|producer| &mut producer.partitions);
                if let Some((_, name)) = partitions.find(|(own, _)| *own == id) {
                    *name = producer_name;
                }
            }
            Some(Request::Unsubscribe(token)) => self.events.emit(LinkEvent::Done(token)),
            Some(Request::Settle(receipt)) => receipt.arrived(&self.events),
            Some(Request::Goodbye) => self.closed = true,
            Some(Request::Lookup(..) | Request::Partitions(_) | Request::Step) | None => {}
        }
    }

    fn failed(&mut self, id: u64, code: i32, why: String) -> Result<(), String> {
        // A refusal is final, whereas a new link may well succeed.
        if proto::is_transient(code) {
            return Err(format!("the broker is not ready: {why}"));
        }
        match self.answered(id) {
            None | Some(Request::Goodbye) => return Err(why),
            Some(Request::Lookup(_, op_id)) => return self.failed(op_id, code, why),
            Some(Request::Unsubscribe(token)) => self.events.refuse(Some(token), why),
            Some(Request::Settle(receipt)) => self.events.refuse(receipt.own, why),
            Some(Request::Producer(queue)) => {
                self.producers.remove(&queue);
                self.refusal = Some(why);
            }
            Some(Request::Partitions(_) | Request::Step) if self.parked.is_some() => {
                self.refusal = Some(why);
            }
            // A partition's consumer could not be closed, so it still holds its messages.
            Some(Request::Partitions(_) | Request::Step) => return Err(why),
        }
        Ok(())
    }
}
