//! The parts of a connection that a fault can aim at.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Which way the bytes flow.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Direction {
    #[default]
    Both,
    ToBroker,
    FromBroker,
}

/// Frames by what they mean, in any protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum FrameKind {
    /// A consumer's positive acknowledgements.
    Acks,
    /// The broker's word that it has stored a publish.
    Confirms,
    Deliveries,
    Publishes,
}
