//! What is particular to NATS JetStream. The conformance suite has the rest.

mod streams;
mod workers;
