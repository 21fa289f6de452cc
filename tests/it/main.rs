//! Tests against real brokers, in one binary so that it links once. `scripts/test.sh` runs them.

mod amqp;
mod conformance;
mod dependency;
mod differences;
mod docs;
mod harness;
mod host;
mod incidents;
mod init;
mod input;
mod inspect;
mod kafka;
mod lies;
mod nats;
mod own_broker;
mod pressure;
mod producer;
mod pulsar;
mod purity;
mod redis;
mod report;
mod run;
mod shards;
mod support;
mod tap;
mod worker;
