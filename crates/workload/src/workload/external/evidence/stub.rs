//! An HTTP service for the worker to call. It answers every path, late or badly where told to.

use std::{future::pending, sync::Arc, time::Duration};

use hyper::{StatusCode, header::HeaderValue};
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use crate::{
    model::{event::EffectId, gate::StepKind, identity::MessageId},
    observe::{Failure, Visibility, effect_name, effect_of},
    scenario::{
        At,
        spec::{Count, Pick},
    },
    sync::lock,
    tap::Listener,
    workload::external::{
        http::{self, Call},
        replica::ReplicaState,
        route::ExternalRoute,
        steps::{Attempt, Outcome},
    },
};

const IDEMPOTENCY_KEY: &str = "idempotency-key";
const HOLD_POLL: Duration = Duration::from_millis(2);

pub fn start(listener: Listener, replica: Arc<ReplicaState>) -> AbortOnDropHandle<()> {
    let serving = http::serve(listener, move |call| respond(call, replica.clone()));
    AbortOnDropHandle::new(tokio::spawn(serving))
}

async fn respond(Call { head, text, peer }: Call, replica: Arc<ReplicaState>) -> StatusCode {
    let messages = replica.external.delivered_in(&text);
    let path = replica.external.ids.blank(head.uri.path());
    let label = effect_name(&format!("{} {path}", head.method));
    let key = head.headers.get(IDEMPOTENCY_KEY).map(HeaderValue::as_bytes);
    let step = (StepKind::Call, &*label);
    match replica.before_step(step, &messages, Failure::Permanent, peer).await {
        Outcome::Fail(Failure::Permanent) => StatusCode::UNPROCESSABLE_ENTITY,
        Outcome::Fail(_) => StatusCode::SERVICE_UNAVAILABLE,
        // Its caller is dead, and the socket is about to say so.
        Outcome::Killed => pending().await,
        Outcome::Go(ticket) => {
            let status = answer(&replica, &messages, effect_of(&label), key).await;
            replica.after_step(ticket, &messages).await;
            status
        }
    }
}

async fn answer(
    replica: &ReplicaState,
    messages: &[MessageId],
    effect: EffectId,
    key: Option<&[u8]>,
) -> StatusCode {
    let (external, kills) = (&replica.external, replica.state().kills);
    let process = replica.observer().process();
    let calls: Vec<_> = messages.iter().map(|&message| call(external, message)).collect();
    let picked = |picks: &[At<Pick>], attempts: Option<Count<{ u32::MAX }>>| {
        calls.iter().any(|&(message, call)| {
            attempts.is_none_or(|attempts| call <= attempts.0)
                && picks.iter().any(|pick| pick.covers(&external.lineage, message))
        })
    };
    let stub = &external.spec.stub;
    if let Some(stall) = stub.stall.as_ref().filter(|it| picked(&it.messages, it.attempts)) {
        Attempt::during(replica, messages, sleep(stall.lasts.0)).await;
    }
    if let Some(fail) = stub.fail.as_ref().filter(|it| picked(&it.messages, it.attempts)) {
        external.fail(messages);
        let status = fail.status.and_then(|status| StatusCode::from_u16(*status).ok());
        return status.unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    }
    if external.visibility == Visibility::Calls {
        while replica.state().kills == kills
            && let Some(_held) =
                replica.hold(|observer, is_dying| observer.holds_work(messages, is_dying))
        {
            sleep(HOLD_POLL).await;
        }
        if replica.state().kills != kills {
            // Its caller is dead, and the socket is about to say so.
            pending::<()>().await;
        }
        messages.iter().for_each(|&message| external.index().note_work(message));
        // A service answers a key that it knows with its first answer, and does nothing.
        if key.is_none_or(|key| lock(&external.idempotency_keys).insert((effect, key.into()))) {
            external.witness(messages, effect, process);
        }
    }
    StatusCode::OK
}

/// The message, and which call about it this is.
fn call(external: &ExternalRoute, message: MessageId) -> (MessageId, u32) {
    let mut all = lock(&external.calls);
    let calls = all.entry(message).or_default();
    *calls += 1;
    (message, *calls)
}
