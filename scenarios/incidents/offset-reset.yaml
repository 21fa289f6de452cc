name: offset-reset
description: A new group starts at the end of the log, and so skips what was published before it.
broker: kafka

incident:
  symptom: >
    On the first deploy, the records that were already in the topic are never worked on. Later ones
    are, and the group's lag is zero.
  fails: [accounting, lost]
  fix:
    description: Set auto.offset.reset=earliest, or give the group offsets before it starts.
    change:
      routes:
        sink:
          queue: { kind: partitioned }

routes:
  sink:
    queue: { kind: latest }

steps:
  - connect
  - publish: { to: sink, count: 100 }
  - start_workers
  - publish: { to: sink, count: 100 }
  - drain: { phase: deploy, stall: 5s }
  - check: { name: Every message accounted for, accounting: complete }
  - check: { lost: 0 }
