name: stranded-entries
description: A consumer restarts under a new name, and nobody claims what the old one held.
broker: redis

incident:
  symptom: >
    After each deploy a few messages are never worked on. The group's lag is zero, and its pending
    entries belong to consumers that no longer exist.
  fails: [drain, accounting]
  fix:
    description: Have every worker claim the entries of consumers that have gone.
    change:
      routes:
        sink:
          recover: { reclaim: true }

routes:
  sink:
    window: 10
    work: 5ms
    recover: { reclaim: false }

steps:
  - connect
  - publish: { to: sink, count: 100 }
  - fault:
      kill: sink
      when: { acked: 40% }
      for: 100ms
  - start_workers
  - drain: { stall: 3s }
  - check:
      name: Every message accounted for
      accounting: complete
  - check: { lost: 0 }
