//! Each shipped incident fails exactly the checks that it declares, and passes with its fix.

use ackcheck::{explain::Kind, scenario::Source};

use crate::support::{Ran, Sandbox};

fn real_cause(incident: &str) -> Kind {
    match incident {
        "redelivery-storm" => Kind::AcksDiscarded,
        "starved-window" => Kind::WindowStarved,
        "blocked-heartbeat" => Kind::HeartbeatMissed,
        "ack-before-work" => Kind::AckedBeforeWork,
        "ack-before-children" => Kind::AckedBeforeChildren,
        "nack-discards" => Kind::NackDiscarded,
        "silent-drop" => Kind::AckedWithoutWork,
        "poison-loop" => Kind::PoisonMessage,
        "stale-ack" => Kind::StaleAcks,
        "no-resubscribe" => Kind::NotResubscribed,
        "not-persistent" => Kind::LostInRestart,
        "unconfirmed-publish" => Kind::UnconfirmedPublish,
        "cumulative-ack" => Kind::AckedOutOfTurn,
        "reordered-key" => Kind::ReorderedByConcurrency,
        "no-subscription" => Kind::PublishedBeforeSubscription,
        "crash-loop" => Kind::CrashLoop,
        "stranded-entries" => Kind::NeverClaimed,
        "trimmed-backlog" => Kind::Evicted,
        "default-persistence" => Kind::LostInRestart,
        "prefetch-timeout" => Kind::AckTimerRanOut,
        "exhausted-in-place" => Kind::ExhaustedInPlace,
        "subject-outside-stream" => Kind::UnconfirmedPublish,
        "auto-commit" => Kind::AckedBeforeWork,
        "buried-record" => Kind::AckedOutOfTurn,
        "slow-batch" => Kind::HeartbeatMissed,
        "offset-reset" => Kind::PublishedBeforeSubscription,
        "leader-only-ack" => Kind::LostInFailover,
        _ => panic!("name the cause of {incident} here"),
    }
}

/// Gives the failed run.
fn reproduce(sandbox: &Sandbox, name: &str, broker: &str) -> Ran {
    let (name, cause) = (format!("incidents/{name}"), real_cause(name));
    let text = Source::find(&name).unwrap().text.replace("\nbroker:\n  name:", "\nbroker:");
    assert!(text.contains(&format!("\nbroker: {broker}\n")));
    let broken = sandbox.gate(&[&name], 1);
    let declared = broken.incident.as_ref().unwrap().fails.iter().map(String::as_str);
    assert_eq!(broken.failed(), declared.collect(), "{}", broken.stdout);
    assert_eq!(broken.causes.first().map(|it| it.kind), Some(cause), "{:#?}", broken.causes);
    sandbox.gate(&[&name, "--fixed"], 0);
    broken
}

/// Makes a test of each `name on broker => |run| ...`, whose closure looks at the failed run.
macro_rules! incidents {
    ($($name:ident on $broker:ident => $signature:expr,)*) => {
        $(crate::support::test_on! { $broker, #[test] fn $name() {
            let (sandbox, signature): (_, fn(&Ran)) = (Sandbox::shared(), $signature);
            let name = stringify!($name).replace('_', "-");
            signature(&reproduce(&sandbox, &name, &stringify!($broker).replace('_', "-")));
        }})*

        #[test]
        fn every_shipped_incident_is_tested_here() {
            let tested = [$(stringify!($name).replace('_', "-")),*];
            for source in Source::shipped().unwrap() {
                if let Some(name) = source.name.strip_prefix("incidents/") {
                    assert!(tested.iter().any(|it| it == name), "{name}");
                }
            }
        }
    };
}

incidents! {
    redelivery_storm on artemis => |run| {
        let metrics = run.metrics();
        assert!(metrics.settle_rate < Some(0.1), "{}", run.stdout);
        assert!(metrics.execution_amplification > Some(2.0), "{}", run.stdout);
        assert!(metrics.delivery_amplification > Some(40.0), "{}", run.stdout);
        assert_eq!((metrics.lost, metrics.dead_lettered), (Some(0), Some(0)));
    },
    starved_window on artemis => |run| {
        assert_eq!((run.metrics().abandoned, run.metrics().absent_workers), (Some(500), Some(0)));
    },
    blocked_heartbeat on artemis => |run| assert_eq!(run.metrics().repeated_executions, Some(1)),
    ack_before_work on rabbitmq => |run| assert_eq!(run.metrics().settlements_lost, Some(0)),
    ack_before_children on rabbitmq => |run| assert_eq!(run.metrics().expected, Some(1100)),
    nack_discards on artemis => |run| assert_eq!(run.metrics().lost, Some(5)),
    silent_drop on rabbitmq => |run| assert_eq!(run.metrics().lost, Some(10)),
    poison_loop on rabbitmq => |run| assert_eq!(run.metrics().settled, Some(199)),
    stale_ack on artemis => |run| assert_eq!(run.metrics().lost, Some(0)),
    no_resubscribe on rabbitmq => |run| assert_eq!(run.metrics().absent_workers, Some(1)),
    not_persistent on artemis => |run| assert_eq!(run.metrics().lost, Some(500)),
    unconfirmed_publish on rabbitmq => |run| assert_eq!(run.metrics().expected, Some(1000)),
    cumulative_ack on rabbitmq => |run| assert!(run.metrics().lost <= Some(4), "only slow jobs are lost"),
    reordered_key on artemis => |run| assert_eq!(run.metrics().settled, Some(200)),
    no_subscription on pulsar => |run| assert_eq!(run.metrics().lost, Some(100)),
    stranded_entries on redis => |run| assert_eq!(run.metrics().lost, Some(0)),
    trimmed_backlog on redis => |run| assert_eq!(run.metrics().lost, Some(200)),
    default_persistence on redis => |run| assert_eq!(run.metrics().lost, Some(100)),
    prefetch_timeout on nats => |run| assert_eq!(run.metrics().settled, Some(40)),
    exhausted_in_place on nats => |run| {
        assert_eq!((run.metrics().abandoned, run.metrics().worst_deliveries), (Some(1), Some(3)));
    },
    subject_outside_stream on nats => |run| assert_eq!(run.metrics().lost, Some(100)),
    auto_commit on kafka => |run| assert!(run.causes[0].advice.contains("offset"), "{}", run.stdout),
    buried_record on kafka => |run| assert_eq!(run.causes[0].messages, ["w10"]),
    slow_batch on kafka => |run| assert!(run.causes[0].advice.contains("max.poll.interval.ms")),
    offset_reset on kafka => |run| assert_eq!(run.metrics().lost, Some(100)),
    leader_only_ack on kafka_cluster => |run| assert_eq!(run.metrics().expected, Some(600)),
    crash_loop on pulsar => |run| {
        assert_eq!((run.metrics().dead_lettered, run.metrics().lost), (Some(0), Some(0)));
    },
}
