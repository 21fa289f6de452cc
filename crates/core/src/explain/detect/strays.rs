//! Losses that lie in how a message was published: to where, and on what terms.

use super::{Route, Suspect, losses::restarts, struck};
use crate::{
    explain::Kind,
    ledger::{Life, Stray},
    model::{
        event::LinkEnd,
        forward::{UNROUTABLE, describe},
        identity::MessageId,
        policy::DeadLetter,
        text::counted,
    },
};

/// The worker's publish that was to carry the message, or to bring it here, and never arrived.
fn stray<'a>(route: &Route<'a>, message: MessageId, life: &Life) -> Option<&'a Stray> {
    let lineage = &route.case.ledger.lineage;
    let owner = if life.is(Life::PUBLISHED) { message } else { lineage.parent(message)? };
    let strays = &route.case.snapshot.signs[lineage.route(owner)].strays;
    strays.get(&owner).filter(|it| !it.is_in_doubt)
}

/// The cause of a lost message, and where it was sent, if a worker's publish is to blame.
pub fn classify(route: &Route, message: MessageId, life: &Life) -> Option<(Kind, Option<String>)> {
    let restarted_since = |at_us| {
        restarts(route).any(|fault| fault.ended_us.is_none_or(|ended_us| at_us <= ended_us))
    };
    let Some(stray) = stray(route, message, life) else {
        let policy = &route.case.ledger.policies[route.id];
        if let Some(DeadLetter::Kept(Some(queue))) = &policy.dead_letter
            && policy.retries_dead_letters
            && life.is(Life::RETURNED)
        {
            return Some((Kind::CopyVanished, Some(format!("retry to {queue}, by rejecting it"))));
        }
        if let Some(queue) = route.signs.taken_retries.get(&message)
            && life.executions == 0
            && !life.is(Life::COPY_MISSING)
        {
            return Some((Kind::AckedWithoutWork, Some(format!("retry to {}", describe(queue)))));
        }
        let was_stored = life.is(Life::COPY_MISSING) || !life.is(Life::ACK_ISSUED);
        let is_transient = route.signs.transient.contains(&message);
        let fits = was_stored
            && life.is(Life::PUBLISHED)
            && is_transient
            && restarted_since(life.sent_us());
        return fits.then_some((Kind::NotPersistent, None));
    };
    let ended = &route.case.ledger.registry.links[stray.link as usize].ended;
    let was_cut =
        matches!(ended, Some((at_us, LinkEnd::Broken(_))) if *at_us < route.case.snapshot.at_us);
    let kind = match () {
        () if stray.is_unroutable => Kind::Unroutable,
        () if stray.is_transient && restarted_since(stray.at_us) => Kind::NotPersistent,
        () if stray.is_retry || !was_cut => Kind::CopyVanished,
        () => return None,
    };
    let what = if stray.is_retry { "retry" } else { "result" };
    Some((kind, Some(format!("{what} to {}", describe(&stray.to)))))
}

/// `sent` is as [`classify`] gave it.
pub fn suspect(route: &Route, kind: Kind, sent: Option<&str>, count: u64) -> Suspect {
    let (name, messages) = (route.name, counted(count, "message"));
    let is_submitted = sent.is_none() && route.case.ledger.info.producer == Some(route.id);
    let who = if is_submitted && route.signs.retries == 0 { "the producer" } else { "a worker" };
    let sent = sent.map_or("a copy".to_owned(), |sent| format!("its {sent}"));
    let how = match kind {
        Kind::Unroutable => format!("{sent}, and {UNROUTABLE}"),
        Kind::NotPersistent => format!("{sent} as not persistent, and the broker restarted"),
        Kind::AckedWithoutWork => format!("{sent}, and that was acked with its work not done"),
        _ => format!("{sent}, and that never arrived"),
    };
    let summary = format!("Route {name} lost {messages}: {who} published {how}.");
    let evidence = match kind {
        Kind::Unroutable => vec!["The broker confirms such a publish, and drops it.".to_owned()],
        Kind::NotPersistent => restarts(route).map(struck).collect(),
        Kind::AckedWithoutWork => {
            vec!["A worker received it, and passed it on nowhere.".to_owned()]
        }
        _ => vec!["The audit did not find it there, nor wherever that leads.".to_owned()],
    };
    route.suspect(kind, count, summary).because(evidence)
}

/// The exchange that the run publishes through does not lead to any queue.
pub fn unbound(route: &Route) -> Option<Suspect> {
    route.events.first_refusal.as_ref().filter(|why| why.contains(UNROUTABLE))?;
    let summary = format!(
        "No queue is bound to the exchange and key that route {} is published through.",
        route.name
    );
    let evidence = "The broker returned the run's publishes.".to_owned();
    Some(route.suspect(Kind::Unroutable, route.events.refused, summary).because([evidence]))
}
