//! What came of evaluating one of the user's invariants.

use serde::{Deserialize, Serialize};

/// One evaluation, after a phase's audit or before the first phase. It holds no rows and no output.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct InvariantReading {
    /// Its place in the scenario's list, from 0.
    pub index: usize,
    /// The query or the command as it ran, with its secrets masked.
    pub text: String,
    /// Whether it held, or why that is not known.
    pub holds: Result<bool, String>,
}
