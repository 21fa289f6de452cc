//! What a scenario's `invariants` must satisfy.

use super::workers::check_placeholders;
use crate::scenario::{At, Problem, spec::Invariant};

pub fn compile(invariants: Vec<At<Invariant>>) -> Result<Vec<Invariant>, Problem> {
    for invariant in &invariants {
        let text = invariant.text();
        if text.trim().is_empty() || text.contains('\0') {
            return Err(text.problem("an invariant cannot be empty, or hold a NUL"));
        }
        check_placeholders(text, &["settled"])?;
    }
    Ok(invariants.into_iter().map(|invariant| invariant.value).collect())
}
