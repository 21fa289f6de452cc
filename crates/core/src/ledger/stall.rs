//! Measures time without progress. It stops during faults, redelivery delays and waits for Docker.

#[derive(Clone, Debug, Default)]
pub struct StallClock {
    running: bool,
    /// Counted up to `read_us`.
    idle_us: u64,
    read_us: u64,
    active_faults: u32,
    excused_until_us: u64,
    pub longest_us: u64,
}

impl StallClock {
    /// How long there has been no progress.
    pub fn idle_us(&self, now_us: u64) -> u64 {
        let counted_from_us = self.read_us.max(self.excused_until_us);
        let ticking = self.running && self.active_faults == 0;
        self.idle_us + if ticking { now_us.saturating_sub(counted_from_us) } else { 0 }
    }

    pub fn is_stopped_by_fault(&self) -> bool {
        self.active_faults > 0
    }

    fn read(&mut self, now_us: u64) {
        (self.idle_us, self.read_us) = (self.idle_us(now_us), now_us);
    }

    /// A backlog that waits for workers to be started is not a stall.
    pub(super) fn start(&mut self, now_us: u64) {
        self.read(now_us);
        self.running = true;
    }

    /// Nothing was outstanding, so the wait until now was no stall.
    pub(super) fn forgive(&mut self, now_us: u64) {
        (self.idle_us, self.read_us) = (0, now_us);
    }

    pub(super) fn progress(&mut self, now_us: u64) {
        self.longest_us = self.longest_us.max(self.idle_us(now_us));
        self.forgive(now_us);
    }

    pub(super) fn excuse(&mut self, now_us: u64, delay_us: u64) {
        self.read(now_us);
        self.excused_until_us = self.excused_until_us.max(now_us.saturating_add(delay_us));
    }

    /// What was being waited for has come early.
    pub(super) fn end_excuse(&mut self, now_us: u64) {
        self.read(now_us);
        self.excused_until_us = self.excused_until_us.min(now_us);
    }

    pub(super) fn fault_started(&mut self, now_us: u64) {
        self.read(now_us);
        self.active_faults += 1;
    }

    pub(super) fn fault_ended(&mut self, now_us: u64) {
        self.read(now_us);
        self.active_faults = self.active_faults.saturating_sub(1);
    }
}
