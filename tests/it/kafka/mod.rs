//! What only Kafka has: partitions, groups, advertised addresses, and its own clients.

mod cluster;
mod driver;
mod lies;
mod workers;
