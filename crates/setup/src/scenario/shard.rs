//! Divides a plan among shards, or says why it cannot be.

use super::{Action, Condition, Need, Plan, Problem, Trigger, spec::Evidence};
use crate::model::{identity::Lineage, run::RunInfo, shard::Shard, text::counted};

impl Plan {
    /// Refuses what independent shards cannot do, or could not do without meeting each other.
    pub fn divides(&self, shards: u32) -> Result<(), Problem> {
        let refusal = |why: &str| format!("this cannot run in shards: {why}");
        let on_broker = |need: &Need| matches!(need, Need::Nodes(_) | Need::Pressure);
        if self.gate.is_some() || self.own_producer.is_some() {
            let why = "a `gate`, and your own producer, follow one message at a time";
            return Err(Problem::new(refusal(why)));
        }
        if let Some(need) = self.needs.iter().find(|need| on_broker(need)) {
            return Err(need.problem(refusal(
                "a fault on the broker would hit them all, at a moment that only one knows of. \
                 Cause it from outside, under an `expect_outages` step",
            )));
        }
        if let Some(need) = self.needs.iter().find(|need| need.value == Need::Exchanges) {
            return Err(need.problem(refusal("an exchange would route each one's messages to all")));
        }
        if let Some(invariant) = self.invariants.first() {
            let why = "an invariant is about the whole run, and no shard sees that";
            return Err(invariant.text().problem(refusal(why)));
        }
        let named = self.queues().find(|it| it.is_fixed).map(|it| it.name.to_string());
        if let Some(name) =
            named.or_else(|| self.routes.iter().find_map(|it| it.queue.dead_letters.clone()))
        {
            return Err(Problem::new(refusal(&format!("they would share the queue {name}"))));
        }
        for worker in self.routes.iter().filter_map(|route| route.worker.as_ref()) {
            if worker.compose.is_some() || worker.broker_port.is_some() {
                let why = "they would share this worker's compose service or its `broker_port`";
                return Err(worker.problem(refusal(why)));
            }
            if matches!(*worker.evidence, Evidence::Postgres(_)) {
                return Err(worker.problem(refusal("they would share the rows of its evidence")));
            }
        }
        for action in self.steps.iter().flatten() {
            let &Action::Publish { batch, pace } = action else { continue };
            let count = self.info.batches[batch].count;
            if count < shards {
                let count = counted(count.into(), "message");
                return Err(Problem::new(format!("{shards} shards cannot share {count}")));
            }
            if let Some(size) = pace.map(|it| it.burst).filter(|&it| it > 1 && it % shards > 0) {
                return Err(Problem::new(format!(
                    "{shards} shards cannot share waves of {size}; make `size` a multiple of {shards}"
                )));
            }
        }
        Ok(())
    }

    /// Keeps this shard's part of a plan that [`Plan::divides`].
    pub fn divide(&mut self, shard: Shard) -> Result<(), String> {
        let whole = Lineage::of(&self.info)?;
        self.info.shard = Some(shard);
        let (own, RunInfo { batches, .. }) = (Lineage::of(&self.info)?, &self.info);
        let scale = |trigger: &mut Trigger, phase: usize| {
            let planned = |lineage: &Lineage| -> u128 {
                let counted = lineage.planned(phase);
                let counted = counted.filter(|it| trigger.route.is_none_or(|route| route == it.0));
                counted.map(|(_, ids)| ids.len() as u128).sum()
            };
            if let (all @ 1.., true) = (planned(&whole), trigger.condition != Condition::Elapsed) {
                trigger.threshold =
                    (u128::from(trigger.threshold) * planned(&own)).div_ceil(all) as u64;
            }
        };
        let mut phase = 0;
        for action in self.steps.iter_mut().flatten() {
            match action {
                Action::Publish { pace: Some(pace), .. } if pace.burst > 1 => {
                    pace.burst /= shard.of
                }
                // Every shard takes as long as the whole would, so their rates add up to its rate.
                Action::Publish { batch, pace: Some(pace) } => {
                    let count = batches[*batch].count;
                    pace.interval_seconds *= f64::from(count) / shard.part(count).len() as f64;
                }
                Action::Faults(faults) => {
                    let triggers = faults.iter_mut().filter_map(|fault| fault.trigger.as_mut());
                    triggers.for_each(|trigger| scale(trigger, phase));
                }
                Action::Wait(trigger) => scale(trigger, phase),
                Action::Drain => phase += 1,
                _ => {}
            }
        }
        for until in self.drains.iter_mut().map(|drain| &mut drain.until) {
            for count in until.deliveries.iter_mut().chain(&mut until.executions) {
                count.0 = (shard.part(count.0).len() as u32).max(1);
            }
        }
        Ok(())
    }

    /// Whether the load of a phase begins in this step, so that shards should enter it together.
    pub fn begins_load(&self, step: usize) -> bool {
        let batches = &self.info.batches;
        self.steps[step].iter().any(|action| {
            matches!(*action, Action::Publish { batch, .. }
                if batch == 0 || batches[batch - 1].phase != batches[batch].phase)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::scenario::{Inputs, Source, load};

    fn plan(rest: &str) -> Plan {
        let source = Source { name: "t".into(), text: format!("name: t\n{rest}"), folder: None };
        load(&source, &Inputs::default()).unwrap()
    }

    #[test]
    fn rates_and_triggers_add_up_to_the_whole() {
        let (mut rate, mut awaited) = (0.0, Vec::new());
        for shard in Shard::all(4) {
            let mut plan = plan(
                "routes: { a: {} }\nsteps: [start_workers, publish: { to: a, count: 10, rate: 50 }, \
                 wait: { until: { acked: 100% } }, drain]",
            );
            plan.divide(shard).unwrap();
            for action in plan.steps.iter().flatten() {
                match action {
                    Action::Publish { pace, .. } => rate += 1.0 / pace.unwrap().interval_seconds,
                    Action::Wait(trigger) => awaited.push(trigger.threshold),
                    _ => {}
                }
            }
        }
        assert!((rate - 50.0_f64).abs() < 1e-9, "{rate}");
        assert_eq!(awaited, [3, 3, 2, 2]);
    }

    #[test]
    fn what_shards_cannot_share_is_refused() {
        let load = "publish: { to: a, count: 10 }";
        for (route, step, why) in [
            ("{}", "publish: { to: a, count: 3 }", "cannot share 3 messages"),
            ("{}", "publish: { to: a, count: 60, waves: { size: 6, every: 1s } }", "waves of 6"),
            ("{}", "fault: { kill: broker, for: 1s }", "expect_outages"),
            ("{}", "chaos: { faults: 2 }", "expect_outages"),
            ("{ queue: { name: orders } }", load, "the queue orders"),
            ("{ worker: { command: w, broker_port: 5000 } }", load, "broker_port"),
        ] {
            let plan = plan(&format!("routes: {{ a: {route} }}\nsteps: [{load}, {step}, drain]"));
            let said = plan.divides(4).unwrap_err().message;
            assert!(said.contains(why), "{said}");
        }
        assert!(plan("routes: { a: { worker: w } }\nsteps: [gate]").divides(4).is_err());
    }
}
